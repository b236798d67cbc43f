"""Benchmarks. Each compares with its alternatives in one run, on servers that it starts."""
