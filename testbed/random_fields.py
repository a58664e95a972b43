"""Small random factor graphs that exercise each host's indexing, types and handlers."""

import contextlib

import numpy as np

from minibatch_mcmc.model.couplings import Couplings

TERMS = 4


class RandomField:
    """A model, which its seed fixes."""

    def __init__(self, host, seed):
        self.host, self.seed, self.is_discrete = host, seed, seed % 4 != 0

    def __call__(self):
        host, rng = self.host, np.random.default_rng(self.seed)
        states = int(rng.integers(2, 5))
        if self.is_discrete:
            logits = host.array(rng.normal(size=(3, states)))
            x = host.sample("x", host.dist.Categorical(logits=logits).to_event(1))
            u = 1.0 * host.sample("u", host.dist.Bernoulli(0.3).expand([2]).to_event(1))
        else:
            x, u = None, host.sample("u", host.dist.Uniform(-1.5, 2.0).expand([2]).to_event(1))
        make = _Expressions(host, rng, x, u)
        with make.handler():
            host.factor("a", make.total(make.real(3)))
        with host.plate("rows", TERMS), make.handler(TERMS):
            if rng.random() < 0.5:
                host.factor("b", make.real(2))
            else:
                host.sample("b", host.dist.Normal(make.real(2), 2.0), obs=make.numbers(TERMS))
        if self.is_discrete and rng.random() < 0.25:
            couplings = Couplings.lattice([3], lambda d: 0.7 / d**2 - 0.4, rng.random() < 0.5)
            table = rng.normal(size=(states, states))
            with make.handler():
                host.ext.pairwise("c", x, couplings, table + table.T)


class _Expressions:
    """`real`, `integer` and `truth` give a vector of TERMS such values, nested to some depth."""

    def __init__(self, host, rng, x, u):
        self.host, self.xp, self.rng, self.x, self.u = host, host.xp, rng, x, u
        self.is_jax = host.name == "numpyro"

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def numbers(self, *shape):
        return self.host.array(self.rng.normal(size=shape))

    def places(self, length):
        return self.host.array(self.rng.integers(-length, length, TERMS))

    def cast(self, values, name):
        dtype = getattr(self.xp, name)
        return values.astype(dtype) if self.is_jax else values.to(dtype)

    def whole(self, values):
        return self.cast(values, "int32" if self.is_jax else "int64")

    def handler(self, *shape):
        host = self.host
        return self.pick(
            contextlib.nullcontext,
            lambda: host.scale(scale=0.25),
            lambda: host.scale(scale=0.1 + self.numbers(*shape) ** 2),
            lambda: host.mask(mask=bool(self.rng.random() < 0.5)),
            lambda: host.mask(mask=self.numbers(*shape) > 0),
        )()

    def total(self, terms):
        return self.pick(
            terms.sum,
            lambda: self.numbers(TERMS) @ terms,
            lambda: terms[1] - 0.5 * terms[-1],
            lambda: terms.reshape(2, 2).T[0].sum() / 3,
            terms.max,
        )()

    def real(self, depth):
        xp, inner = self.xp, depth - 1
        if depth <= 0:
            if self.x is None or self.rng.random() < 0.4:
                return self.u[self.places(2)]
            return self.cast(self.integer(0), "float32")
        return self.pick(
            lambda: self.real(inner) * self.numbers(TERMS) + self.real(inner),
            lambda: self.real(inner) * self.real(inner) / 4,
            lambda: self.pick(xp.cos, xp.tanh, xp.abs, self.host.sigmoid)(self.real(inner)),
            lambda: xp.where(self.truth(inner), self.real(inner), -0.5),
            lambda: self.numbers(TERMS) * self.truth(inner),
            lambda: self.numbers(TERMS) * self.integer(inner),
            lambda: self.integer(inner) / self.pick(2, -3),
            lambda: self.pick(xp.remainder, xp.fmod)(
                self.integer(inner) / 4, self.pick(0.75, -0.5)
            ),
            lambda: xp.concatenate([self.real(inner)[:1], self.real(inner)[1:]]),
            lambda: self.lookup(inner),
            lambda: self.lookup(inner),
        )()

    def index(self, depth, length):
        """Torch raises beyond the ends. JAX clamps, clips or fills there."""
        values = self.whole(self.integer(depth))
        return values if self.is_jax else self.xp.clip(values, -length, length - 1)

    def lookup(self, depth):
        xp, table = self.xp, self.numbers(3, 4)
        i, j, row = self.index(depth, 3), self.index(depth, 4), self.places(3)
        options = [
            lambda: table[0][j],
            lambda: table[i, j],
            lambda: table[row, j],
            lambda: table[i].sum(-1),
            lambda: table[i][:, 1],
            lambda: table[i[0], j[1]] * self.numbers(TERMS),
            lambda: table[:, j][2],
            lambda: 1.0 * (table > 0)[i, j],
            lambda: (self.u[0] * table[1])[j],
        ]
        if self.is_jax:
            options += [
                lambda: table.at[i, j].get(mode="fill", fill_value=0.5),
                lambda: xp.take(table[0], j, mode=self.pick("clip", "wrap")),
                lambda: xp.take_along_axis(table, i[None], 0, mode="clip")[0],
            ]
        else:
            options += [
                lambda: table.gather(0, i[None] % 3)[0],
                lambda: table.index_select(1, j % 4)[1],
                lambda: xp.nn.functional.embedding(i % 3, table)[:, 2],
            ]
        return self.pick(*options)()

    def integer(self, depth):
        xp, inner = self.xp, depth - 1
        if depth <= 0:
            if self.x is None:
                return self.whole(2 * self.real(0))
            return self.x[self.places(3)] - self.pick(lambda: 0, lambda: self.x[self.places(3)])()

        def pair():
            return xp.stack([self.integer(inner), self.integer(inner)])

        return self.pick(
            lambda: self.integer(inner) - self.integer(inner),
            lambda: self.integer(inner) * self.integer(inner) + 1,
            lambda: self.integer(inner) // self.pick(2, -3),
            lambda: self.integer(inner) % self.pick(3, -2),
            lambda: self.integer(inner) ^ self.integer(inner),
            lambda: self.pick(lambda x: x & 2, lambda x: x | 1, lambda x: ~x)(self.integer(inner)),
            lambda: self.whole(self.truth(inner)),
            lambda: self.whole(self.integer(inner) * -0.75),
            lambda: self.whole(self.cast(self.integer(inner), "uint8") - 1) // 32,
            lambda: self.whole(self.cast(self.integer(inner), "int8") * 100) // 32,
            lambda: pair().max(0) if self.is_jax else pair().max(0).values,
            lambda: self.integer(inner) - (self.integer(0) if self.x is None else self.x).min(),
            lambda: xp.stack([self.truth(inner), self.truth(inner)]).sum(0),
        )()

    def truth(self, depth):
        xp, inner = self.xp, depth - 1
        if depth <= 0:
            return self.integer(0) == self.integer(0)
        return self.pick(
            lambda: self.truth(inner) + self.truth(inner),
            lambda: self.truth(inner) * ~self.truth(inner),
            lambda: self.truth(inner) ^ self.truth(inner),
            lambda: self.integer(inner) < self.integer(inner),
            lambda: self.integer(inner) / 10 >= self.pick(0.1, 0.3),
            lambda: self.real(inner) > self.numbers(TERMS),
            lambda: self.cast(self.integer(inner), "bool"),
            lambda: xp.logical_and(self.integer(inner), self.integer(inner)),
            lambda: xp.logical_not(self.integer(inner)),
            lambda: xp.stack([self.integer(inner), self.integer(inner)]).any(0),
        )()
