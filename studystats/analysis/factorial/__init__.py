"""Models of several factors: their variables, their contrasts and their results."""
