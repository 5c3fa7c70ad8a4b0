"""Mixed models with crossed random effects: their sufficient statistics, likelihood and optimisers."""
