"""Turn a Pyro model into the core's graph, and run it again."""
