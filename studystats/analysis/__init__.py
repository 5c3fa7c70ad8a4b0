"""From typed responses to results: outcomes, contrasts, verdicts and descriptive statistics."""
