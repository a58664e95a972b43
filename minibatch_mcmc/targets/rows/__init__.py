"""Any differentiable model as a sum of one term for each row."""
