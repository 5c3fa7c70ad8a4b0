"""Rewrite the generated parts of the manual from the code: `python scripts/generate_reference.py`.

Each part lies between `<!-- generated:NAME -->` and `<!-- end -->` in a page under docs/.
"""

import importlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

import click
import msgspec

from studystats.common.settings_schema import Section
from studystats.responses.specs.schema import SpecDocument
from studystats.study.forms.questions import Question
from studystats.study.sections.panel import Panel
from studystats.study.settings import Model, Settings

ROOT = Path(__file__).parents[1]
PACKAGES = ("studystats", "cxrjax", "gdm")
MIN_SHARING_COMMANDS = 4


def load_commands() -> dict[str, click.Command]:
    """Return every command and subcommand, keyed by the words that invoke it."""
    commands = {}
    setup = (ROOT / "setup.cfg").read_text(encoding="utf-8")
    for script, module in re.findall(r"([\w-]+) = ([\w.]+):main", setup):
        command = commands[script] = importlib.import_module(module).main
        commands |= {f"{script} {name}": value for name, value in getattr(command, "commands", {}).items()}
    return commands


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return `header` and `rows` as a Markdown table."""
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def format_names(names: Iterable[str]) -> str:
    """Return `names` as a comma-separated list of code spans."""
    return ", ".join(f"`{name}`" for name in names)


def render_options() -> str:
    """Return a table of the options that commands share, and one of each command's other options."""
    options = {
        name: [
            (parameter.opts[0], " ".join((parameter.help or "").split()))
            for parameter in command.params
            if isinstance(parameter, click.Option) and not parameter.is_eager
        ]
        for name, command in load_commands().items()
    }
    counts = Counter(option for entries in options.values() for option in entries)
    shared = {flag: text for (flag, text), count in counts.items() if count >= MIN_SHARING_COMMANDS}
    own = {
        name: [flag for flag, text in entries if shared.get(flag) != text]
        for name, entries in options.items()
    }
    shared_rows = [(f"`{flag}`", text) for flag, text in sorted(shared.items())]
    own_rows = [(f"`{name}`", format_names(flags)) for name, flags in own.items() if flags]
    tables = format_table(("Option", "Meaning"), shared_rows), format_table(("Command", "Others"), own_rows)
    return "\n\n".join(tables)


def parse_attributes(classes: Iterable[type]) -> dict[str, str]:
    """Return the entries under "Attributes:" in the docstrings of `classes` and their base classes."""
    sections = [(base.__doc__ or "").partition("Attributes:")[2] for cls in classes for base in cls.__mro__]
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", "\n".join(sections), re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def render_keys(schemas: Sequence[type[Section]], descriptions: dict[str, str]) -> str:
    """Return a table of the keys of the alternative `schemas`. Raise `KeyError` for an undocumented key."""
    fields = {
        field.encode_name: field for schema in schemas[::-1] for field in msgspec.structs.fields(schema)
    }
    if undocumented := fields.keys() - descriptions.keys():
        raise KeyError(f"No docstring has {sorted(undocumented)} under 'Attributes:'.")
    rows = []
    for key, description in descriptions.items():
        note = ""
        if field := fields.get(key):
            if field.required:
                note = " (required)"
            elif field.default and isinstance(field.default, str | int | float):
                note = f" ({str(field.default).replace('True', 'true')})"
        rows.append((f"`{key}`{note}", description))
    return format_table(("Key", "Meaning"), rows)


def render_settings() -> str:
    """Return a table for each section of study.toml."""
    tasks = Settings.__subclasses__()
    conditions = [task.__annotations__["conditions_section"] for task in tasks]
    models = [task.__annotations__["model_section"] for task in tasks]
    sections = {
        "[conditions]": render_keys(conditions, parse_attributes(conditions)),
        "[model]": render_keys(models, parse_attributes([Model])),
        "[[questions]]": render_keys([Question], parse_attributes([Question])),
        "[panel]": render_keys([Panel], parse_attributes([Panel])),
    }
    parts = [f"### {name}\n\n{table}" for name, table in sections.items()]
    return "\n\n".join([render_keys(tasks, parse_attributes(tasks)), *parts])


def list_spec_keys() -> dict[str, tuple[str, ...]]:
    """Return the keys of each section of a spec, by its header. The top level has the header ""."""
    sections: dict[str, tuple[str, ...]] = {"": ()}
    for field in msgspec.structs.fields(SpecDocument):
        is_repeated = isinstance(field.default, tuple)
        schema = get_args(field.type)[0] if is_repeated else field.type
        if isinstance(schema, type) and issubclass(schema, Section):
            sections[f"[[{field.name}]]" if is_repeated else f"[{field.name}]"] = schema.__struct_fields__
        else:
            sections[""] += (field.name,)
    return sections


def render_spec() -> str:
    """Return a table of the keys in each section of a spec."""
    rows = [(f"`{name}`" if name else "None", format_names(keys)) for name, keys in list_spec_keys().items()]
    return format_table(("Section", "Keys"), rows)


def render_functions() -> str:
    """Return a table of each package's public functions and classes."""
    rows = []
    for package in map(importlib.import_module, PACKAGES):
        functions = [name for name in package.__all__ if name.islower()]
        classes = [name for name in package.__all__ if not name.islower()]
        rows.append((f"`{package.__name__}`", format_names(functions), format_names(classes)))
    return format_table(("Package", "Functions", "Classes"), rows)


def render_page(text: str) -> str:
    """Return the page `text` with each generated part replaced by its current content."""
    renderers = {
        "options": render_options,
        "settings": render_settings,
        "spec": render_spec,
        "functions": render_functions,
    }
    return re.sub(
        r"(<!-- generated:(\w+) -->).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{renderers[match[2]]()}\n\n{match[3]}",
        text,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in ROOT.glob("docs/*.md"):
        page.write_text(render_page(page.read_text(encoding="utf-8")), encoding="utf-8")
