"""The multi-reader multi-case analysis of a response table."""
