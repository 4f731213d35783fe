"""Epochs, batches, step sizes, stopping and divergence, for any backend."""
