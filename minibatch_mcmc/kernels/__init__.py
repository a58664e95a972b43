"""The Markov chains, and the protocol by which the hosts run them."""
