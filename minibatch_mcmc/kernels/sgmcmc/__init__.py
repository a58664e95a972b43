"""The stochastic-gradient kernels. docs/stochastic-gradients.md has the equations."""
