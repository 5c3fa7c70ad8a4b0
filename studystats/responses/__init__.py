"""From a table, an export or a study directory to typed responses."""
