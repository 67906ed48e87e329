"""The suites of `benchmark.py`. Each is one function, which yields tables."""
