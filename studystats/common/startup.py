"""The start-up time of commands."""

import importlib.util
import sys

_DEFERRED_SUBMODULES = ("testing", "f2py", "ma", "polynomial", "random")


def defer_numpy_tools() -> None:
    """Make NumPy's `_DEFERRED_SUBMODULES` execute on their first use. Call it before importing SciPy.

    SciPy copies every attribute of NumPy on import. That loads these submodules, and with `numpy.testing`
    unittest and pytest, which doubles the CPU time of a small analysis. This changes `sys.modules`, so it is
    for commands, and not for library functions.
    """
    import numpy as np

    for name in _DEFERRED_SUBMODULES:
        if f"numpy.{name}" in sys.modules:
            continue
        if (spec := importlib.util.find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(np, name, module)
