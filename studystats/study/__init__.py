"""The study directory: its settings, cases, protocol, response database and export."""
