"""A simulated reviewer, for the demo, the tests and the benchmarks."""
