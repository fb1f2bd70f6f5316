"""The search for the terms through which confounders act. `model.py` is its only entry."""
