"""The maths that `numpyro_ext` and `pyro_ext` share. Imports neither JAX nor torch."""
