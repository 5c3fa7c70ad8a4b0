"""The reader analysis as sentences, tables and figures."""
