"""Features, cohorts and cases: parsing them from tables and JSON, and simulating them."""
