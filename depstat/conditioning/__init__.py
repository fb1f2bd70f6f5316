"""Nuisance models, which remove from x and y what `given`, clusters and time explain."""
