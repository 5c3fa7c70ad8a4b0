"""The display labels and units that study.toml declares for features and findings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from studystats.common.errors import suggest_name
from studystats.common.normalization import parse_number
from studystats.study.cases import Case, Material
from studystats.study.settings import Settings


def append_unit(value: str, unit: str) -> str:
    """Return `value` followed by `unit` if it is a bare number, and otherwise unchanged."""
    if not unit or parse_number(value) is None:
        return value
    return value + unit if unit == "%" else f"{value} {unit}"


def label_case(case: Case, settings: Settings) -> Case:
    """Return `case` with its features as they are displayed under `settings`.

    Findings keep their names, which are keys of stored answers. They are labelled when a page is rendered.
    """

    def format_values(values: Mapping[str, str]) -> dict[str, str]:
        units = settings.units
        return settings.apply_labels(
            {name: append_unit(value, units.get(name, "")) for name, value in values.items()}
        )

    material = replace(
        case.material,
        features=format_values(case.material.features),
        example=format_values(case.material.example),
        contributions=settings.apply_labels(case.material.contributions),
    )
    return replace(case, material=material)


def find_label_errors(settings: Settings, material: Material) -> Iterator[str]:
    """Yield a message for each label or unit in `settings` that is ambiguous, or unused by `material`."""
    features = [*dict.fromkeys([*material.features, *material.contributions])]
    for section, names, known, noun in (
        ("labels", settings.labels, [*features, *material.findings], "feature or finding"),
        ("units", settings.units, features, "feature"),
    ):
        for name in (name for name in names if name not in known):
            yield f"[{section}]: no {noun} is named '{name}'.{suggest_name(name, known)}"
    for group in (features, [*material.findings]):
        labels = [settings.labels.get(name) or name for name in group]
        for label in (label for label in labels if labels.count(label) > 1):
            yield f"[labels]: two columns would both be shown as '{label}'. Give each its own label."
