"""Turn the core's classes and functions into a host's public names."""
