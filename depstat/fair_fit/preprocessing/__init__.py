"""Conversion of raw frames to the matrices that networks take."""
