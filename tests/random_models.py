"""Seeded small models over each host's indexing, scatter, view, in-place, dtype and handler rules.

A model sends its data, its coefficients and its predictor through a few steps drawn from a list. A
step keeps the shape of its input, whose first axis is of any length. Shapes are few, so that JAX
compiles each operation once.
"""

import contextlib
import importlib
from typing import Any, NamedTuple

import numpy as np

ROWS, WIDTH = 120, 3
_RNG = np.random.default_rng(0)
DATA = (
    _RNG.normal(size=(ROWS, WIDTH)) / 2,
    _RNG.integers(WIDTH, size=ROWS),
    _RNG.integers(2, size=ROWS).astype(float),
)


class Given(NamedTuple):
    """What a step may use. Indices are into its input's first axis."""

    t: Any  # a scalar: a latent, or a number in a step on the data
    few: Any  # two distinct places, some negative
    twice: Any  # a place, two times
    every: Any  # a place for each entry
    wild: Any  # the same, with a few out of range
    mask: Any  # shaped to broadcast with the input
    at: int


def _common_steps(h):
    xp = h.xp
    return [
        lambda v, c: v * c.t,
        lambda v, c: 1 - v / 2,
        lambda v, c: c.t - v,
        lambda v, c: (len(v) - v) / len(v),
        lambda v, c: v + c.mask * c.t,
        lambda v, c: v * (c.mask + c.mask),
        lambda v, c: v * (c.mask * 1 + c.mask),
        lambda v, c: v * ((c.mask * 3 - 2) // 2),
        lambda v, c: v * ((c.mask * 3 - 2) % 2),
        lambda v, c: xp.where(c.mask, v, c.t),
        lambda v, c: xp.where(c.mask, 0.5, v),
        lambda v, c: xp.where(v > 0, v, 0.1 * v),
        lambda v, c: v[c.every],
        lambda v, c: v + v[c.at],
        lambda v, c: v + v[c.few].sum(0),
        lambda v, c: v[None][0],
        lambda v, c: v[..., None].sum(-1),
        lambda v, c: v.reshape(-1).reshape(v.shape),
        lambda v, c: v.reshape(WIDTH, -1).T.reshape(v.shape),
        lambda v, c: v - v.mean(0),
        lambda v, c: v.cumsum(0) / len(v),
        lambda v, c: v.cumsum(-1) / v.shape[-1],
        lambda v, c: xp.roll(v, 1, 0),
        lambda v, c: xp.flip(v, (0,)),
        lambda v, c: xp.flip(v, (-1,)),
        lambda v, c: xp.concatenate([v[1:], v[:1]]),
        lambda v, c: xp.stack([v, 2 * v], -1)[..., c.at % 2],
        lambda v, c: xp.stack([v, v * c.t]).sum(0),
        lambda v, c: xp.tile(v, (2, *[1] * (v.ndim - 1)))[1 : len(v) + 1],
        lambda v, c: xp.einsum("i...,->i...", v, c.t),
        lambda v, c: xp.clip(v, -0.2, len(v)),
        lambda v, c: xp.tanh(v),
        lambda v, c: h.softplus(v),
        lambda v, c: h.relu(v - 0.01),
        lambda v, c: h.softmax(v.reshape(len(v), -1).T).T.reshape(v.shape),
    ]


def _jax_steps(h):
    jax, xp = importlib.import_module("jax"), h.xp
    lax = jax.lax

    def zeros(v):
        return (0,) * (v.ndim - 1)

    forward, backward = jax.custom_jvp(xp.sin), jax.custom_vjp(xp.sin)
    forward.defjvp(lambda x, change: (forward(*x), 2 * change[0]))
    backward.defvjp(lambda x: (xp.sin(x), x), lambda x, cotangent: (cotangent * x,))
    return [
        lambda v, c: v.at[c.few].set(c.t),
        lambda v, c: v.at[c.few].set(0),
        lambda v, c: v.at[c.twice].add(c.t),
        lambda v, c: v.at[c.few].multiply(2.0),
        lambda v, c: v.at[c.few].max(0.1),
        lambda v, c: v.at[c.at].set(c.t),
        lambda v, c: v.at[1:].add(c.t),
        lambda v, c: v.at[..., -1].set(c.t),
        lambda v, c: v.at[..., 0].add(v[..., 1]),
        lambda v, c: v.at[c.few + len(v)].set(c.t, mode="drop"),
        lambda v, c: v.at[c.few + len(v)].set(c.t, mode="clip"),
        lambda v, c: xp.zeros_like(v).at[c.every].add(v),
        lambda v, c: v.at[c.wild].get(mode="fill", fill_value=0),
        lambda v, c: v.at[c.wild].get(mode="fill", fill_value=1.5),
        lambda v, c: v.at[c.wild].get(mode="clip"),
        lambda v, c: xp.take(v, c.wild, 0, mode="wrap"),
        lambda v, c: xp.take(v, c.wild, 0, fill_value=-1),
        lambda v, c: v[xp.take(c.every, c.wild, fill_value=1)],
        lambda v, c: xp.take_along_axis(v, c.mask * 1, -1) + v,
        lambda v, c: jax.vmap(lambda i: v[i])(c.every),
        lambda v, c: lax.dynamic_update_slice(v, v[:1] * c.t, (c.few[0], *zeros(v))),
        lambda v, c: lax.dynamic_slice_in_dim(v, c.few[0], 1) + v,
        lambda v, c: lax.pad(v, c.t, [(1, -1, 0), *[(0, 0, 0)] * (v.ndim - 1)]),
        lambda v, c: xp.pad(v, [(1, 0), *[(0, 0)] * (v.ndim - 1)], mode="edge")[:-1],
        lambda v, c: xp.split(xp.concatenate([v, -v]), 2)[c.at % 2],
        lambda v, c: v.reshape(-1, order="F").reshape(v.shape),
        lambda v, c: xp.sort(v, 0),
        lambda v, c: v + (3 * v).astype(int),
        lambda v, c: v * (c.mask * 200).astype(xp.int8) / 100,
        lambda v, c: v * lax.div(c.mask * 3 - 4, 2),
        lambda v, c: v + lax.stop_gradient(v * c.t),
        lambda v, c: jax.checkpoint(xp.sin)(v),
        lambda v, c: forward(v),
        lambda v, c: backward(v),
    ]


def _torch_steps(h, stacks):
    torch = h.xp

    def edited(edit):
        """A step that changes a copy of its input in place."""

        def step(v, c):
            v = v + 0
            edit(v, c)
            return v

        return step

    def assign(target, where, value):
        target[where] = value

    def through_an_early_view(v, c):
        v = v + 0
        view = v[:]
        v += c.t
        return view

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.sin()

        @staticmethod
        def backward(context, cotangent):
            return 2 * cotangent

    edits = [
        lambda v, c: assign(v, c.few, c.t),
        lambda v, c: assign(v, c.few, 0),
        lambda v, c: assign(v, c.at, c.t),
        lambda v, c: assign(v, c.mask.flatten(), 0.5),
        lambda v, c: assign(v, (..., -1), c.t),
        lambda v, c: assign(v, slice(None, None, 2), c.t),
        lambda v, c: assign(v, slice(None), c.mask),
        lambda v, c: assign(v.flatten(), slice(1, 3), c.t),
        lambda v, c: assign(v.t(), 0, 1.0),
        lambda v, c: v[1:].add_(c.t),
        lambda v, c: v[..., 0].mul_(2),
        lambda v, c: v.chunk(3)[c.at % 3].detach().zero_(),
        lambda v, c: v.detach().mul_(2),
        lambda v, c: v.data.add_(1),
        lambda v, c: v.unsqueeze_(0).sub_(c.t, alpha=2).squeeze_(0),
        lambda v, c: v.narrow(0, 1, 1).fill_(c.t),
        lambda v, c: v.flatten().neg_(),
        lambda v, c: v.t().contiguous().add_(1),
        lambda v, c: v.masked_fill_(c.mask, len(v)).div_(len(v)),
        lambda v, c: v.clamp_(min=-0.1),
        lambda v, c: v.index_put_((c.twice,), c.t, accumulate=True),
        lambda v, c: v.index_add_(0, c.twice % len(v), v[:2].clone() * c.t),
        lambda v, c: v.index_copy_(0, c.few % len(v), v[:2] * 2),
        lambda v, c: v.add_(torch.zeros(v.shape, dtype=torch.long).copy_(3 * v)),
        lambda v, c: v.add_(c.t.double()),
        lambda v, c: v.as_strided((2,), (1,), 1).mul_(3),
    ]
    return [
        *map(edited, edits),
        through_an_early_view,
        lambda v, c: torch.zeros(v.shape).add_(v).add_(c.t),
        lambda v, c: torch.empty_like(v).copy_(v),
        lambda v, c: torch.zeros_like(v).index_add(0, c.every % len(v), v),
        lambda v, c: v.index_fill(0, c.few, 0.5),
        lambda v, c: v.index_select(0, c.every % len(v)),
        lambda v, c: v.gather(-1, (c.mask * 1).expand(v.shape)),
        lambda v, c: v.scatter(0, (c.mask[:1] * 1).expand(v[:1].shape), 2.0),
        lambda v, c: v.select_scatter(v[0] * c.t, 0, c.at),
        lambda v, c: v + v.take(c.few).sum(),
        lambda v, c: v.masked_fill(c.mask, c.t),
        lambda v, c: torch.cat([v, -v]).chunk(2)[c.at % 2],
        lambda v, c: torch.stack([v, -v], -1).unbind(-1)[c.at % 2],
        lambda v, c: torch.nn.functional.pad(v.t(), (1, -1)).t(),
        lambda v, c: torch.nn.functional.embedding(c.every % len(v), v.reshape(len(v), -1)).view(
            v.shape
        ),
        lambda v, c: v.sort(0).values,
        lambda v, c: torch.add(v, c.t, alpha=3),
        lambda v, c: v + torch.div(3 * v, 1, rounding_mode="floor"),
        lambda v, c: v + (3 * v).long(),
        lambda v, c: v + (3 * v[..., None]).detach().sum(-1, dtype=torch.long),
        lambda v, c: v.double().float(),
        lambda v, c: v * (c.mask * 200).to(torch.int8) / 100,
        lambda v, c: v * c.mask.view(torch.uint8),
        lambda v, c: v + (2 * c.t if stacks else torch.tensor([c.t, 2.0]).prod()),
        lambda v, c: v + (2 * c.t if stacks else v.new_tensor([[c.t], [c.t]]).sum()),
        lambda v, c: v + torch.Tensor([c.t]),
        lambda v, c: v + torch.full((), c.t.detach()),
        lambda v, c: v + float(c.t.detach()),
        lambda v, c: v + (v * c.t).detach(),
        lambda v, c: v + (v * c.t).data,
        lambda v, c: v + torch.no_grad()(torch.sin)(v),
        lambda v, c: Sine.apply(v),
    ]


def _given(h, rng, v, t):
    size = len(v)
    few, every = rng.choice(size, 2, replace=False), rng.integers(-size, size, size)
    wild = np.where(np.arange(size) == few[0], size + 1, every)
    mask = rng.random((size, *[1] * (v.ndim - 1))) < rng.choice([0.03, 0.5])
    arrays = few - [0, size], few[[0, 0]], every, wild, mask
    return Given(t, *map(h.array, arrays), int(few[1]))


def random_model(h, seed, stacks=False):
    """A model of `DATA`, with latents `b`, `t` and `s` > 0, and observed sites `y` and `features`.

    `stacks` gives the same density without `torch.tensor` of a latent, whose gradient torch drops.
    """
    steps = _common_steps(h) + (_jax_steps(h) if h.name == "numpyro" else _torch_steps(h, stacks))
    handlers = h.ppl.handlers if h.name == "numpyro" else h.ppl.poutine
    reparam = importlib.import_module(f"{h.name}.infer.reparam")

    def model(X, group, y):
        rng, dist = np.random.default_rng(seed), h.dist

        def changed(v, t):
            for at in rng.integers(len(steps), size=rng.choice(3, p=[0.45, 0.45, 0.1])):
                v = steps[at](v, _given(h, rng, v, t))
            return v

        t, s = h.normal("t"), h.sample("s", dist.LogNormal(0.0, 1.0))
        prior = dist.Normal(changed(h.xp.ones(WIDTH) * t, t), s)
        with contextlib.ExitStack() as stack:
            kind = rng.integers(5)
            if kind == 0:
                stack.enter_context(handlers.reparam(config={"b": reparam.LocScaleReparam(0.0)}))
            if kind == 1:
                stack.enter_context(h.scale(scale=0.3))
            if kind == 2:
                stack.enter_context(h.plate("columns", WIDTH))
            b = changed(h.sample("b", prior if kind == 2 else prior.to_event(1)), t)
        X = changed(X, h.array(np.array(0.7)))
        h.sample("features", dist.Normal(0.0, 1.0), obs=X)
        predictors = [
            lambda: X @ b,
            lambda: changed(X * b, t).sum(-1),
            lambda: X[:, 0] * t + b[group - 1],
            lambda: (X @ b[:, None])[:, 0] + s * b[(X[:, 1] > 0) + 1],
        ]
        eta = changed(predictors[rng.integers(len(predictors))](), t)
        families = [
            lambda eta: dist.Normal(eta, s),
            lambda eta: dist.Bernoulli(logits=eta),
            lambda eta: dist.Poisson(h.xp.exp(eta / 4)),
        ]
        family = families[rng.integers(len(families))]
        seen, weight = h.array(rng.random(ROWS) < 0.8), h.array(rng.uniform(0.5, 2, ROWS))
        contexts = [
            lambda: h.plate("rows", ROWS),
            lambda: h.scale(scale=0.5),
            lambda: h.scale(scale=weight),
            lambda: h.mask(mask=seen),
        ]
        with contextlib.ExitStack() as stack:
            for context in contexts:
                if rng.random() < 0.3:
                    stack.enter_context(context())
            kind = rng.integers(6)
            if kind == 0:
                with handlers.condition(data={"y": y}):
                    h.sample("y", family(eta))
            elif kind == 1:
                h.factor("y", family(eta).log_prob(y))
            elif kind == 2:
                h.sample("y", family(eta[:, None]).to_event(1), obs=y[:, None])
            else:
                h.sample("y", family(eta).mask(~seen) if kind == 3 else family(eta), obs=y)

    return model
