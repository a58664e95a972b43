"""Adapt the core's chains to NumPyro's `MCMC`."""
