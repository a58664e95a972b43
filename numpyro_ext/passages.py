"""NumPyro's part of the public docstrings' examples."""

from minibatch_mcmc.interface.passages import SHARED_PASSAGES

PASSAGES = SHARED_PASSAGES | {
    "package": "numpyro_ext",
    "imports": """
        >>> import jax, numpyro, numpyro_ext
        >>> import numpyro.distributions as dist
    """,
    "regression": """
        $imports
        >>> def model(x, y=None):
        ...     slope = numpyro.sample("slope", dist.Normal(0.0, 5.0))
        ...     numpyro.sample("y", dist.Normal(slope * x, 1.0), obs=y)
        >>> x, noise = jax.random.normal(jax.random.key(0), (2, 10_000))
        >>> data = x, 2 * x + noise
    """,
    "field": """
        $imports
        >>> def model(couplings):
        ...     x = numpyro.sample("x", dist.Bernoulli(0.5).expand([30]).to_event(1))
        ...     numpyro_ext.pairwise("agreement", x, couplings, jax.numpy.eye(2))
        >>> data = (numpyro_ext.Couplings.all_pairs(30, 0.1),)
    """,
    "run": """
        >>> mcmc = numpyro.infer.MCMC(kernel, num_warmup=200, num_samples=400)
        >>> mcmc.run(jax.random.key(1), *data)
    """,
}
