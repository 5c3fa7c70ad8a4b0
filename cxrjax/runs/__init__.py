"""The run directory and its schema, provenance, prediction and out-of-distribution detection."""
