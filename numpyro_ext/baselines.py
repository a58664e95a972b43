"""Cheaper ways to get uncertainty. Each takes `(model, *data)`, and `predict` takes its result."""

from minibatch_mcmc.baselines import methods
from minibatch_mcmc.results.entry_points import of_model
from numpyro_ext.tracing.bound_model import BoundModel

deep_ensemble = of_model(BoundModel, methods.deep_ensemble)
laplace = of_model(BoundModel, methods.laplace)
map_estimate = of_model(BoundModel, methods.map_estimate)
mc_dropout = of_model(BoundModel, methods.mc_dropout)
mean_field = of_model(BoundModel, methods.mean_field)
snapshot_ensemble = of_model(BoundModel, methods.snapshot_ensemble)
