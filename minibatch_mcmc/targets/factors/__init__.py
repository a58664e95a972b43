"""Read a traced model as a sum of factors, each a formula of a few variables."""
