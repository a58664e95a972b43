"""Poisson-Gibbs. docs/poisson-gibbs.md has the method."""
