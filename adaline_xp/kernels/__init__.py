"""The ways to take a gradient, make updates and score rows. All give the same numbers."""
