"""Vectorised loops that LLVM compiles, and XLA calls. Only a process that compiles them imports them."""
