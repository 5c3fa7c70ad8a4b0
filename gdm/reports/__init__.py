"""Explanations and performance as HTML, JSON and CSV."""
