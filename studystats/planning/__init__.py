"""Planning a study: simulated responses, power and sample size."""
