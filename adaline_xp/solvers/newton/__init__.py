"""The solvers of `eta="auto"` on a full batch: W ← W − P·ΔᵀX, with a matrix P for the step."""
