"""TunaMH: set-up and chain, in float64 NumPy for both hosts."""
