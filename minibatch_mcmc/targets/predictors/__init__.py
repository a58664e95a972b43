"""Per-row log likelihoods: their values, derivatives and bounds."""
