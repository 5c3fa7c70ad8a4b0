"""Cross-validated training: from settings and a data set to a finished run directory."""
