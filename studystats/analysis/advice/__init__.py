"""The analyses that only studies of advice have, and the two papers' tests."""
