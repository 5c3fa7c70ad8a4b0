"""Metrics, their result types, scoring on external data by subgroup, and reports."""
