"""The scikit-learn estimators: parameters, labels and fitted attributes, but no arithmetic."""
