"""`partial_fit` with `eta="auto"`. docs/streams.md describes the method."""
