"""Runs that are kept in a folder and survive their process. docs/long-runs.md has the format."""
