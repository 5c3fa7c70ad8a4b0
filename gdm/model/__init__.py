"""The trained model in NumPy, and its file format. Nothing here imports scikit-learn."""
