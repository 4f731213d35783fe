"""Updates with a scalar step: the textbook rule, batches, and the filter."""
