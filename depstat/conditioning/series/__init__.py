"""Models of time series: sampling steps, deterministic terms and autocorrelated errors."""
