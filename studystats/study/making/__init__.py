"""From a model's predictions to a study directory."""
