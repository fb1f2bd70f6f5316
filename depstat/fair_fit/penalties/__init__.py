"""Differentiable measures of dependence."""
