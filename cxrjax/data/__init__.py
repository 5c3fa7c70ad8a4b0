"""Label tables, data set layouts, image decoding, the image store and phantoms."""
