"""Explanations of a run's predictions: interventions, activation maps, their outputs, and study cases."""
