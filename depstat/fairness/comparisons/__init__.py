"""Estimates and confidence limits for groups, which audits and fits share."""
