"""The files that hold responses: the SQLite file, and the outputs that are derived from it."""
