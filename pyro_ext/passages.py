"""Pyro's part of the public docstrings' examples."""

from minibatch_mcmc.interface.passages import SHARED_PASSAGES

PASSAGES = SHARED_PASSAGES | {
    "package": "pyro_ext",
    "imports": """
        >>> import pyro, pyro_ext, torch
        >>> import pyro.distributions as dist
        >>> pyro.set_rng_seed(0)
    """,
    "regression": """
        $imports
        >>> def model(x, y=None):
        ...     slope = pyro.sample("slope", dist.Normal(0.0, 5.0))
        ...     pyro.sample("y", dist.Normal(slope * x, 1.0), obs=y)
        >>> x, noise = torch.randn(2, 10_000)
        >>> data = x, 2 * x + noise
    """,
    "field": """
        $imports
        >>> def model(couplings):
        ...     x = pyro.sample("x", dist.Bernoulli(0.5).expand([30]).to_event(1))
        ...     pyro_ext.pairwise("agreement", x, couplings, torch.eye(2))
        >>> data = (pyro_ext.Couplings.all_pairs(30, 0.1),)
    """,
    "run": """
        >>> mcmc = pyro.infer.MCMC(kernel, warmup_steps=200, num_samples=400)
        >>> mcmc.run(*data)
    """,
}
