"""Parsing and validation of the user's data into columns, variables and samples."""

from depstat.data.column import Column, Variable
from depstat.data.sample import Sample, read_sample

__all__ = ["Column", "Sample", "Variable", "read_sample"]
