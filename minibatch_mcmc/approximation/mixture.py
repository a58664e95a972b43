"""A density with a component for each mode. Its methods take NumPy's, JAX's or torch's arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array, HostArray

_WIDE_SHARE = 0.04  # of draws, that have some axis three or ten times as wide
TAILS_AT_ONCE = 3  # more would lower the chance that a jump along them is accepted
_TINY = 1e-30
_WIDE_SPLIT, _WIDE_WIDTHS = (0.8, 0.2), (3, 10)  # of that share, and its two normals' widths
_SCALED = 1.3  # a smaller ratio of two widths may be an error of their fits
_MIRRORED = 5  # two means are mirror images if their difference is so many times their sum


class Ladder(NamedTuple):
    """A density on a line, as a mixture of normals. Its `masses` need not sum to 1."""

    masses: Array
    centres: Array
    widths: Array


class Component(NamedTuple):
    """The frame's axes are independent. The first ones follow `tails`, and the rest are normal."""

    frame: Whitening
    log_mass: float
    tails: Sequence[Ladder] = ()


class Mixture(NamedTuple):
    """Axes are (component, latent, rung of a ladder), as far as each array has them."""

    weights: HostArray
    means: HostArray
    roots: HostArray
    inverses: HostArray
    log_heights: HostArray  # the weights' logs, less those of the roots' determinants
    shares: HostArray
    centres: HostArray
    widths: HostArray
    redrawn: HostArray  # the chance of each axis in a jump along the tails; 0 if it is no tail

    @staticmethod
    def of(components: Sequence[Component]) -> Mixture:
        frames, size = [x.frame for x in components], len(components[0].frame.mean)
        wide = _WIDE_SHARE / size
        normal = Ladder(
            np.array([1 - wide, *(x * wide for x in _WIDE_SPLIT)]),
            np.zeros(3),
            np.array([1, *_WIDE_WIDTHS]),
        )
        rungs = max([3, *(len(tail.masses) for x in components for tail in x.tails)])
        ladders, redrawn = np.zeros((3, len(frames), size, rungs)), np.zeros((len(frames), size))
        ladders[2] = 1
        for k, (_, _, tails) in enumerate(components):
            redrawn[k, : len(tails)] = TAILS_AT_ONCE / max(len(tails), TAILS_AT_ONCE)
            for axis, ladder in enumerate([*tails, *[normal] * (size - len(tails))]):
                ladders[:, k, axis, : len(ladder.masses)] = ladder
        ladders[0] /= ladders[0].sum(-1, keepdims=True)
        log_weights = special.log_softmax([x.log_mass for x in components])
        roots = np.array([x.root for x in frames])
        return Mixture(
            np.exp(log_weights),
            np.array([x.mean for x in frames]),
            roots,
            np.array([x.inverse for x in frames]),
            log_weights - np.linalg.slogdet(roots)[1],
            ladders[0],
            ladders[1],
            ladders[2],
            redrawn,
        )

    def positions(self, thetas: HostArray) -> HostArray:
        """Points in each component's axes, as (component, point, axis)."""
        return (thetas - self.means[:, None]) @ self.inverses.mT

    def log_joint(self, xp: Any, thetas: HostArray) -> HostArray:
        """The log of each component's weight times its density, as (component, point)."""
        offsets = (self.positions(thetas)[..., None] - self.centres[:, None]) / self.widths[:, None]
        logs = xp.log(self.shares / self.widths + _TINY)[:, None] - offsets * offsets / 2
        return self.log_heights[:, None] + xp.sum(_log_sum(xp, logs, -1), axis=-1)

    def log_density(self, xp: Any, thetas: HostArray) -> HostArray:
        """Less half of log 2π for each latent."""
        return _log_sum(xp, self.log_joint(xp, thetas), 0)

    def owners(self, xp: Any, thetas: HostArray) -> HostArray:
        """The likeliest component of each point."""
        return xp.argmax(self.log_joint(xp, thetas), axis=0)

    def draw(self, xp: Any, uniforms: HostArray, normals: HostArray) -> HostArray:
        """One point for each row of `normals`. `uniforms` has one more column."""
        chosen = _chosen(xp, self.weights[None], uniforms[:, 0]).T
        return self._placed(xp, chosen, self._fresh(xp, chosen, uniforms[:, 1:], normals))

    def near_modes(self, xp: Any, uniforms: HostArray, normals: HostArray) -> HostArray:
        """Starting points, well inside components that are drawn by their weights."""
        return self._placed(xp, _chosen(xp, self.weights[None], uniforms).T, normals / 2)

    def along_tails(
        self, xp: Any, thetas: HostArray, uniforms: HostArray, normals: HostArray
    ) -> HostArray:
        """Draw a component given each point, then some of its tails afresh. Both are Gibbs steps,
        so the move is reversible for the mixture. `uniforms` has two columns a latent, and one more.
        """
        size, logs = normals.shape[1], self.log_joint(xp, thetas)
        chosen = _chosen(xp, xp.exp(logs - _log_sum(xp, logs, 0)).T, uniforms[:, 0]).T
        fresh = self._fresh(xp, chosen, uniforms[:, 1 : size + 1], normals)
        is_redrawn = uniforms[:, size + 1 :] < self.redrawn[:, None]
        shifts = xp.where(is_redrawn, fresh - self.positions(thetas), 0.0) @ self.roots.mT
        return thetas + xp.sum(chosen[..., None] * shifts, axis=0)

    def carried(self, xp: Any, theta: HostArray, uniform: HostArray) -> tuple[HostArray, HostArray]:
        """The point's counterpart at a mode drawn by weight, and the log of the proposals' ratio.

        That map undoes itself, provided that the other mode owns the counterpart.
        """
        first = self.owners(xp, theta[None])[0]
        second = xp.argmax(_chosen(xp, self.weights, uniform))
        moved = self.counterpart(xp, theta, first, second)
        log_ratio = xp.log(self.weights[first] / self.weights[second])
        log_ratio += xp.sum(xp.log(xp.abs(self.stretch(xp, first, second))))
        return moved, xp.where(self.owners(xp, moved[None])[0] == second, log_ratio, -xp.inf)

    def counterpart(self, xp: Any, theta: HostArray, first: Any, second: Any) -> HostArray:
        return self.means[second] + self.stretch(xp, first, second) * (theta - self.means[first])

    def stretch(self, xp: Any, first: Any, second: Any) -> HostArray:
        """An offset is mirrored where the two means are, and scaled where the widths clearly differ."""
        here, there = self.means[first], self.means[second]
        before, after = (xp.sum(self.roots[at] ** 2, axis=1) for at in (first, second))
        is_mirrored = (here - there) ** 2 > _MIRRORED**2 * (here + there) ** 2 + before + after
        is_scaled = xp.maximum(before, after) > _SCALED**2 * xp.minimum(before, after)
        sizes = xp.where(is_scaled, xp.sqrt(after / before), 1.0)
        return xp.where(is_mirrored, -sizes, sizes)

    def chart(self, xp: Any, theta: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        """The mean and root in which a local move from `theta` works, and its position there.

        They are those of its owner, with the tails held: their columns of the root are zero.
        """
        owner = self.owners(xp, theta[None])[0]
        position, root = self.inverses[owner] @ (theta - self.means[owner]), self.roots[owner]
        held = xp.where(self.redrawn[owner] > 0, position, 0.0)
        return self.means[owner] + root @ held, root * (self.redrawn[owner] == 0), position - held

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        size = self.means.shape[1]
        return self.draw(np, rng.random((count, size + 1)), rng.standard_normal((count, size)))

    def _fresh(
        self, xp: Any, chosen: HostArray, uniforms: HostArray, normals: HostArray
    ) -> HostArray:
        owners = xp.argmax(chosen, axis=0)
        rung = _chosen(xp, self.shares[owners], uniforms)
        return xp.sum(
            rung * (self.centres[owners] + self.widths[owners] * normals[..., None]), axis=-1
        )

    def _placed(self, xp: Any, chosen: HostArray, positions: HostArray) -> HostArray:
        return xp.sum(chosen[..., None] * (self.means[:, None] + positions @ self.roots.mT), axis=0)


def _chosen(xp: Any, chances: HostArray, uniforms: HostArray) -> HostArray:
    """A draw along the last axis, as a 1 among 0s. Any shortfall by rounding goes to the first."""
    passed = xp.cumulative_sum(chances, axis=-1) > uniforms[..., None]
    places = xp.cumulative_sum(xp.ones_like(chances), axis=-1) - 1
    first = xp.argmax(xp.astype(passed, chances.dtype), axis=-1)
    return xp.astype(places == first[..., None], chances.dtype)


def _log_sum(xp: Any, logs: HostArray, axis: int) -> HostArray:
    top = xp.max(logs, axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(logs - top), axis=axis)) + xp.squeeze(top, axis=axis)
