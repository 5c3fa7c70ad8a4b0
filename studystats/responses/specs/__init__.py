"""The spec: the roles of a table's columns, and the plan of its analysis."""
