"""What participants read and fill in: field types, closing questions and the catalogue of texts."""
