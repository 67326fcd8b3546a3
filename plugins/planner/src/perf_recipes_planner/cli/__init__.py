"""`perf-recipes estimate` and `perf-recipes plan`."""
