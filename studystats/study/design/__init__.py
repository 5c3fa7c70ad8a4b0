"""The experimental design: counterbalancing, allocation, and the fingerprint that detects edits."""
