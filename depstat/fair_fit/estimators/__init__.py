"""The scikit-learn estimators that predict under a fairness constraint."""
