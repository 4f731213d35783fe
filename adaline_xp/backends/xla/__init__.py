"""The JAX backend: the rule under `jit` and `lax.scan`, on one device or on many."""
