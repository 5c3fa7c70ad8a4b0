"""The parts of the schema of study.toml that all tasks share: the design factors and the panel."""
