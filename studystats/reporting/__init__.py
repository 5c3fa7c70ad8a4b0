"""Presenting the results of an analysis: terminal text, HTML, CSV, LaTeX and SVG."""
