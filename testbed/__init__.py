"""Models and data that the tests, benchmarks and examples share. Not part of the distribution."""
