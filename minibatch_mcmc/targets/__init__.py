"""Three readings of a model: a term for each row, linear predictors, and a factor graph."""
