"""Starts real servers and workers for the demo, the tests and the benchmarks. Not distributed."""
