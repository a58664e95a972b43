"""Markov random fields, as users would write them."""

import numpy as np

from minibatch_mcmc.model.couplings import Couplings


def listed_potts(h):
    def model(fields, i, j, w):
        x = h.sample("x", h.dist.Categorical(logits=fields).to_event(1))
        h.factor("edges", (w * (x[i] == x[j])).sum())

    return model


def quadratic_ising(h):
    def model(J):
        s = 2.0 * h.sample("x", h.dist.Bernoulli(0.5).expand([len(J)]).to_event(1)) - 1
        h.factor("edges", s @ J @ s / 2)

    return model


def paper_potts():
    """The couplings of Zhang and De Sa's 20 x 20 model, as a matrix."""
    sites = np.array(list(np.ndindex(20, 20)))
    squares = ((sites[:, None] - sites) ** 2).sum(-1)
    return np.where(squares > 0, 4.6 * np.exp(-1.5 * squares), 0.0)


def long_range(side, total=5.0):
    """Every pair of a periodic square, with a coupling that falls as one over the distance."""
    unit = Couplings.lattice((side, side), lambda a, b: 1 / np.hypot(a, b), periodic=True)
    return Couplings(unit.shape, unit.weights * total / unit.weights.sum())
