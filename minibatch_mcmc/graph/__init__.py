"""A traced model as a host-neutral graph, and what can be proved from it."""
