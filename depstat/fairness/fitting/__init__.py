"""The data splits, constraints and model files that all estimators share."""
