"""Adjustment for the variables in `given`."""
