"""Simplify a scalar formula, so that what the hosts write for stability becomes a smooth function."""
