"""Feature maps of a single variable, which the measures and the effect size share."""
