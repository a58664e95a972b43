"""Turn a NumPyro model into the core's graph, and run it again."""
