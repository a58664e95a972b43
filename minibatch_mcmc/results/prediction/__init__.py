"""Predictions from a run or a baseline. docs/predictions.md describes them."""
