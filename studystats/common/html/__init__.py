"""The page frame, the stylesheet, figures and pictures."""
