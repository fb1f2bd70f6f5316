"""Fitted stages before and after the network of a predictor."""
