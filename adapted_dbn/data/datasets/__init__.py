"""The benchmarks and tensorflow-datasets, with their downloads and cache."""
