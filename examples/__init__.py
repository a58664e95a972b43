"""Run an example as `python -m examples.flights`. Plots go to `output/`."""
