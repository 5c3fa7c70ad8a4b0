"""Explanations of a prediction: contributions, nearest neighbours and what-if curves."""
