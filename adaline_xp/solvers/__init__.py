"""The ways from a start to a fitted model."""
