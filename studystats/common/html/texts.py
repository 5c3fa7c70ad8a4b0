"""The texts of the image viewer and the sliders, and the translation that is in use."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

READER_TEXTS = {
    "viewer.keys": "{label}. Zoom with plus and minus, and pan with the arrow keys.",
    "viewer.zoom": "Zoom",
    "viewer.level": "Level",
    "viewer.window": "Window",
    "viewer.invert": "Invert",
    "viewer.reset": "Reset view",
    "viewer.map": "Where the model looked for",
    "viewer.no_map": "(no map)",
    "viewer.loading": "Loading…",
    "viewer.retry": "Try again",
    "viewer.failed_image": "The image did not load.",
    "viewer.failed_map": "The map did not load.",
    "viewer.failed_picture": "The picture did not load.",
    "sliders.group": "Findings",
    "sliders.finding": "Finding",
    "sliders.model": "Model",
    "sliders.reader": "You",
    "sliders.label": "{name}, in percent. The model says {percent}.",
    "sliders.reset": "Reset",
    "sliders.reset_one": "Reset {name}",
    "sliders.reset_all": "Reset to the model's values",
    "head.group": "The model's diagnosis",
    "head.diagnosis": "Model's diagnosis",
    "head.original": "Original",
    "head.updated": "Updated",
    "head.unchanged": "With the model's findings:",
    "head.corrected": "With your corrections:",
    "head.none": "none of these",
    "head.conditional": "The bars assume that one applies.",
    "head.weighted": "Not the likeliest: the diagnoses are weighted.",
}
_translation: ContextVar[Mapping[str, str]] = ContextVar("translation")


@contextlib.contextmanager
def use_translation(texts: Mapping[str, str]) -> Iterator[None]:
    """Make `format_entry` prefer `texts` within this block or decorated function, in this thread only."""
    token = _translation.set(texts)
    try:
        yield
    finally:
        _translation.reset(token)


def format_entry(catalogue: Mapping[str, str], key: str, /, **values: object) -> str:
    """Return the text `key` of `catalogue`, or its translation, with `values` in its placeholders."""
    return _translation.get(catalogue).get(key, catalogue[key]).format(**values)
