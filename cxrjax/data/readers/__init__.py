"""One reader for each kind of label source. Their findings may still be `UNCERTAIN` or `BLANK`."""
