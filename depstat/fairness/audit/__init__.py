"""`fairness_audit`: its input, findings and advice."""
