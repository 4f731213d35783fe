"""The Triton kernels. The loss and the update reach them as traced programs.

A gradient kernel leaves partial sums `(programs, K·m, n + 2)` in float64. Each line holds the
gradient of the bias, that of the n features, and the cost. They are added in a fixed order.
"""
