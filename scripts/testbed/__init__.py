"""Real servers on a private network, for the tests, the benchmarks and the demo."""
