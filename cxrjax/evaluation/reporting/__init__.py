"""The content of the training and validation reports: tables, figures, and the methods."""
