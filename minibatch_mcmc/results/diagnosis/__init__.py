"""Whether a finished run can be trusted. docs/diagnostics.md explains each check."""
