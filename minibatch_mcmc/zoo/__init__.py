"""Ready-made models, each written once over a host's primitives. docs/zoo.md describes them."""
