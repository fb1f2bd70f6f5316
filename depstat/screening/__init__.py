"""Tests and effect sizes of many pairs of columns."""
