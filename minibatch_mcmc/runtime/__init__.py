"""What a host supplies so that array code can be written once."""
