"""The measuring code that the `adaline-xp` command and the benchmarks share."""
