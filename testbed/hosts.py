"""One interface over NumPyro and Pyro, so that a model or a check is written once."""

import functools

import numpy as np
from scipy import sparse

NAMES = ("numpyro", "pyro")
BASELINES = (
    "map_estimate",
    "deep_ensemble",
    "snapshot_ensemble",
    "mc_dropout",
    "laplace",
    "mean_field",
)


class Host:
    def __reduce__(self):
        return get_host, (self.name,)

    def place(self, values):
        """NumPy arrays as the host's, floats in its default precision."""
        if isinstance(values, dict):
            return {name: self.place(value) for name, value in values.items()}
        if isinstance(values, tuple):
            return tuple(map(self.place, values))
        if sparse.issparse(values):
            return self.sparse(values.tocoo().astype(np.float32))
        return self.array(values) if isinstance(values, np.ndarray) else values

    def normal(self, name, scale=1.0, *shape):
        """A latent with a zero-mean normal prior."""
        return self.sample(name, self.dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))

    def fit(self, kernel, *args, seed=0, **driver):
        """Run `kernel` on NumPy data, and give the finished `MCMC`."""
        mcmc = self.mcmc(kernel, **driver)
        self.run(mcmc, seed, *self.place(args))
        return mcmc

    def draws(self, mcmc):
        """By site, as (chain, draw, ...)."""
        return {k: self.numpy(v) for k, v in mcmc.get_samples(group_by_chain=True).items()}

    def numpy(self, values):
        return np.asarray(values)


class NumPyroHost(Host):
    name = "numpyro"

    def __init__(self):
        import jax
        import numpyro

        import numpyro_ext

        self.ext, self.ppl, self.dist, self.xp = (
            numpyro_ext,
            numpyro,
            numpyro.distributions,
            jax.numpy,
        )
        self.sample, self.plate, self.factor = numpyro.sample, numpyro.plate, numpyro.factor
        self.scale, self.mask = numpyro.handlers.scale, numpyro.handlers.mask
        self.sigmoid, self.softplus, self.softmax = jax.nn.sigmoid, jax.nn.softplus, jax.nn.softmax
        self.logsumexp = jax.nn.logsumexp
        self.ndtr, self.relu = jax.scipy.special.ndtr, jax.nn.relu
        self.array, self.key, self._jax = jax.numpy.asarray, jax.random.key, jax

    def float64(self):
        return self._jax.enable_x64(True)

    def noise(self, *shape):
        return self._jax.random.normal(self.ppl.prng_key(), shape)

    def nuts(self, model, dense=False, **options):
        return self.ppl.infer.NUTS(model, dense_mass=dense, **options)

    def mcmc(self, kernel, warmup=200, draws=1000, chains=1, bar=False, **options):
        options.setdefault("chain_method", "sequential")
        counts = {"num_warmup": warmup, "num_samples": draws, "num_chains": chains}
        return self.ppl.infer.MCMC(kernel, **counts, progress_bar=bar, **options)

    def run(self, mcmc, seed, /, *args, **kwargs):
        mcmc.run(self.key(seed), *args, **kwargs)
        self._jax.block_until_ready(mcmc.get_samples(group_by_chain=True))

    def run_resumable(self, mcmc, folder, seed, /, *args, **kwargs):
        self.ext.run_resumable(mcmc, folder, self.key(seed), *args, **kwargs)

    def predictive(self, model, samples, *args):
        return self.ppl.infer.Predictive(model, samples, return_sites=["y"])(self.key(0), *args)[
            "y"
        ]

    def images(self, pixels):
        return pixels

    def join_processes(self, port, rank, size):
        address = f"127.0.0.1:{port}"
        self._jax.distributed.initialize(address, size, rank, coordinator_bind_address=address)

    def negative_binomial(self, count, logits):
        return self.dist.NegativeBinomialLogits(count, logits)

    def censored(self, name, law, y, is_censored, side):
        wrapper = getattr(self.dist, f"{side.title()}CensoredDistribution")
        self.sample(name, wrapper(law, is_censored), obs=y)

    def random_walk(self, name, scale, steps):
        return self.sample(name, self.dist.GaussianRandomWalk(scale, steps))

    def put(self, array, places, values):
        return array.at[places].set(values)

    def sparse(self, matrix):
        from jax.experimental.sparse import BCOO

        return BCOO.from_scipy_sparse(matrix)

    def flat(self, *shape):
        return self.dist.ImproperUniform(self.dist.constraints.real, (), shape)


class PyroHost(Host):
    name, device = "pyro", "cpu"

    def __init__(self):
        import pyro
        import torch

        import pyro_ext

        self.ext, self.ppl, self.dist, self.xp = pyro_ext, pyro, pyro.distributions, torch
        self.sample, self.plate, self.factor = pyro.sample, pyro.plate, pyro.factor
        self.scale, self.mask = pyro.poutine.scale, pyro.poutine.mask
        self.sigmoid, self.softplus = torch.sigmoid, torch.nn.functional.softplus
        self.softmax = functools.partial(torch.softmax, dim=-1)
        self.logsumexp = torch.logsumexp
        self.ndtr, self.relu = torch.special.ndtr, torch.relu

    def numpy(self, values):
        return values.numpy(force=True)

    def noise(self, *shape):
        return self.xp.randn(shape)

    def array(self, values):
        tensor = self.xp.as_tensor(np.asarray(values), device=self.device)
        return tensor.to(self.xp.get_default_dtype()) if tensor.is_floating_point() else tensor

    def nuts(self, model, dense=False, **options):
        return self.ppl.infer.NUTS(model, full_mass=dense, **options)

    def mcmc(self, kernel, warmup=200, draws=1000, chains=1, bar=False, **options):
        counts = {"warmup_steps": warmup, "num_samples": draws, "num_chains": chains}
        return self.ppl.infer.MCMC(kernel, **counts, disable_progbar=not bar, **options)

    def run(self, mcmc, seed, /, *args, **kwargs):
        self.ppl.set_rng_seed(seed)
        mcmc.run(*args, **kwargs)

    def run_resumable(self, mcmc, folder, seed, /, *args, **kwargs):
        self.ppl.set_rng_seed(seed)
        self.ext.run_resumable(mcmc, folder, *args, **kwargs)

    def predictive(self, model, samples, *args):
        return self.ppl.infer.Predictive(model, samples, return_sites=["y"])(*args)["y"]

    def images(self, pixels):
        """From (rows, height, width, channels) to the host's order of axes."""
        return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))

    def join_processes(self, port, rank, size):
        address = f"tcp://127.0.0.1:{port}"
        self.xp.distributed.init_process_group("gloo", address, rank=rank, world_size=size)

    def negative_binomial(self, count, logits):
        return self.dist.NegativeBinomial(count, logits=logits)

    def censored(self, name, law, y, is_censored, side):
        """Pyro has no such distribution, so its users observe that a row was censored."""
        with self.mask(mask=~is_censored):
            self.sample(name, law, obs=y)
        with self.mask(mask=is_censored):
            chance = law.cdf(y) if side == "left" else 1 - law.cdf(y)
            self.sample("censored", self.dist.Bernoulli(chance), obs=self.xp.ones(()))

    def random_walk(self, name, scale, steps):
        walk = self.sample(name, self.flat(steps))
        moves = self.xp.diff(walk, prepend=self.xp.zeros(1))
        self.factor(f"{name}_moves", self.dist.Normal(0.0, scale).log_prob(moves).sum())
        return walk

    def put(self, array, places, values):
        array = array.clone()
        array[places] = values
        return array

    def sparse(self, matrix):
        places = self.array(np.array(matrix.coords, int))
        values = self.array(matrix.data)
        return self.xp.sparse_coo_tensor(places, values, matrix.shape, check_invariants=True)

    def flat(self, *shape):
        return self.dist.ImproperUniform(self.dist.constraints.real, (), shape)


@functools.cache
def get_host(name):
    return {"numpyro": NumPyroHost, "pyro": PyroHost}[name]()
