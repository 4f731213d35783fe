"""The Triton kernels. The loss and the update reach them as traced programs.

A gradient kernel leaves shares `(programs, K·m, n + 2)` in float64, each line holding the gradient
of the bias, that of the n features, and the cost. `update.settle` adds them in a fixed order.
"""
