"""Where a posterior has its mass: its modes and tails, and jumps between them. See docs/modes.md."""
