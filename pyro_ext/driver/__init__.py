"""Adapt the core's chains to Pyro's `MCMC`."""
