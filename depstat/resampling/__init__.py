"""Resampling schemes. A scheme draws row indices or multipliers, and computes no statistic."""
