"""Given its hyperparameters, a hierarchical model's other latents are nearly Gaussian."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from minibatch_mcmc.approximation.hyperparameters import dependence
from minibatch_mcmc.approximation.laplace import Laplace
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.targets.predictors.prior import Prior

_SPAN = 1e-3  # of a difference, in standard deviations. Gradients here are in float64


class Conditional(NamedTuple):
    """The Gaussian of the other latents, whose precision is `root @ root.T`."""

    hyper: Array
    log_marginal: float  # of `hyper`, under the surrogate, by Laplace's method
    log_determinant: float  # of `root`
    mean: Array
    root: Array

    def standardised(self, others: Array) -> Array:
        return np.asarray((others - self.mean) @ self.root)

    def others(self, standardised: Array) -> Array:
        return np.asarray(self.mean + lapack.dtrtrs(self.root, standardised, 1, 1)[0])


class Hierarchy:
    """A wrong choice of hyperparameters would slow the chain, but not bias it."""

    def __init__(self, prior: Prior, theta: Array) -> None:
        self._prior = prior
        self.is_hyper, jacobian, hessian = dependence(prior, theta)
        others = np.flatnonzero(~self.is_hyper)
        self._jacobian = sparse.csr_array(jacobian[:, others].T)
        self._hessian = np.nonzero(hessian[np.ix_(others, others)] + np.eye(len(others)))
        self._colours = _colours(np.vstack([jacobian, hessian[others]])[:, others] != 0)

    def conditional(self, fit: Laplace, hyper: Array) -> Conditional | None:
        """One Newton step in the other latents. None where the curvature is not that of a mode."""
        others, colours, information = ~self.is_hyper, self._colours, fit.expansion.information
        steps = _SPAN * fit.whitening.deviations[others]
        thetas = np.tile(fit.whitening.mean, (colours.max() + 2, 1))
        thetas[:, self.is_hyper] = hyper
        thetas[colours + 1, others] += steps
        log_prior, coefficients, gradients = self._prior.batch(thetas, padded=False)

        slopes, gradients = self._jacobian, gradients[:, others]
        latent = np.repeat(np.arange(len(steps)), np.diff(slopes.indptr))
        changes = (
            coefficients[colours[latent] + 1, slopes.indices] - coefficients[0, slopes.indices]
        )
        slopes.data = changes / steps[latent]
        precision = slopes @ (slopes @ information).T
        row, column = self._hessian
        precision[row, column] -= (gradients[colours[column] + 1, row] - gradients[0, row]) / steps[
            column
        ]
        root, failed = lapack.dpotrf(precision, lower=1)

        shift = coefficients[0] - fit.centre
        cotangent = fit.expansion.gradient - information @ shift
        gradient = gradients[0] + slopes @ cotangent
        step = lapack.dpotrs(root, gradient, lower=1)[0]
        peak = log_prior[0] + shift @ (fit.expansion.gradient + cotangent) / 2 + gradient @ step / 2
        log_determinant = float(np.log(root.diagonal()).sum())
        if failed or not math.isfinite(peak - log_determinant):
            return None
        return Conditional(
            hyper, peak - log_determinant, log_determinant, thetas[0, others] + step, root
        )

    def theta(self, conditional: Conditional, standardised: Array) -> Array:
        theta = np.empty(len(self.is_hyper))
        theta[self.is_hyper], theta[~self.is_hyper] = (
            conditional.hyper,
            conditional.others(standardised),
        )
        return theta


def _colours(pattern: Array) -> Array:
    """Columns of one colour share no row, so one difference gives all their entries."""
    conflicts = pattern.T.astype(np.float32) @ pattern.astype(np.float32) > 0
    colours = np.zeros(len(conflicts), int)
    for column, others in enumerate(conflicts):
        taken = np.bincount(colours[:column][others[:column]], minlength=column + 1)
        colours[column] = np.argmin(taken)
    return colours
