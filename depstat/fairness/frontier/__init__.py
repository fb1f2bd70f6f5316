"""The most accurate assignment of rows to score levels under a chi-squared penalty."""
