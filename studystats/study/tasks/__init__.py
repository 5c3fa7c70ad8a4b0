"""The tasks: what a participant judges about a case."""
