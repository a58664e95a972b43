"""Cheaper ways to get uncertainty. Each takes `(model, *data)`, and `predict` takes its result."""

from minibatch_mcmc.baselines import methods
from minibatch_mcmc.interface.functions import for_host
from numpyro_ext.driver.results import HOST

deep_ensemble = for_host(HOST, methods.deep_ensemble)
laplace = for_host(HOST, methods.laplace)
map_estimate = for_host(HOST, methods.map_estimate)
mc_dropout = for_host(HOST, methods.mc_dropout)
mean_field = for_host(HOST, methods.mean_field)
snapshot_ensemble = for_host(HOST, methods.snapshot_ensemble)
