"""Cheaper ways to get uncertainty, to compare with. docs/predictions.md describes them."""
