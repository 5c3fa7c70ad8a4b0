"""The concept bottleneck, its backbone, its loss and the import of pretrained weights. No I/O."""
