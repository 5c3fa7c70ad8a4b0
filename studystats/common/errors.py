"""The one error that users see."""

from collections.abc import Iterable, Sequence

MAX_PROBLEMS_SHOWN = 20
MAX_NAMES_SHOWN = 30


class InputError(ValueError):
    """Invalid input. `message` names the location, the cause and the fix.

    `problems` lists individual errors under the message, so that one attempt reports them all.
    """

    def __init__(self, message: str, problems: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.problems = tuple(problems)

    def __str__(self) -> str:
        lines = [self.message, *(f"  - {problem}" for problem in self.problems[:MAX_PROBLEMS_SHOWN])]
        if len(self.problems) > MAX_PROBLEMS_SHOWN:
            lines.append(f"  ... and {len(self.problems) - MAX_PROBLEMS_SHOWN:,} more")
        return "\n".join(lines)


class OptionError(InputError):
    """Invalid input that either editing the file or a command's option settles.

    `cause` ends with the edit, and `option_hint` continues it. A caller without options reports `cause`.
    """

    def __init__(self, cause: str, option_hint: str = "") -> None:
        # Unpickling passes only the whole message.
        super().__init__(f"{cause}, or {option_hint}." if option_hint else cause)
        self.cause = cause


def log_notice(text: str) -> None:
    """Log `text`, on how an input was read, as a warning: on standard error unless logging is configured."""
    import logging

    logging.getLogger("studystats").warning(replace_control_characters(text))


def suggest_name(word: str, known_names: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the one of `known_names` closest to `word`; "" if none is close."""
    import difflib

    name_by_key = {name.casefold(): name for name in known_names}
    matches = difflib.get_close_matches(word.casefold(), name_by_key, n=1)
    return f" Did you mean '{name_by_key[matches[0]]}'?" if matches else ""


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which takes an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_names(names: Sequence[str]) -> str:
    """Join the first `MAX_NAMES_SHOWN` of `names` with commas."""
    return ", ".join(names[:MAX_NAMES_SHOWN]) + ", ..." * (len(names) > MAX_NAMES_SHOWN)


def format_type(value: object) -> str:
    """Return the type of `value` with its top-level package, as in "numpy.ndarray" or "list"."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}".removeprefix("builtins.")


def format_row_numbers(rows: Iterable[int]) -> str:
    """Return the ascending numbers `rows` with their runs abbreviated, as in "rows 2-49, 60"."""
    runs: list[list[int]] = []
    for row in rows:
        if runs and row == runs[-1][-1] + 1:
            runs[-1][1:] = [row]
        else:
            runs.append([row])
    noun = "row" if sum(map(len, runs)) == 1 else "rows"
    return f"{noun} {format_names(['-'.join(map(str, run)) for run in runs])}"


def replace_control_characters(text: str) -> str:
    """Replace each unprintable character in `text` but newline with a space, to disable terminal escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def check_format_version(source: object, version: object, max_version: int) -> None:
    """Raise `InputError`, naming `source`, unless `version` is an integer from 1 to `max_version`."""
    if not isinstance(version, int) or isinstance(version, bool) or version < 1:
        raise InputError(f"{source} has no valid format version: it is damaged, or not a cxrjax file.")
    if version > max_version:
        raise InputError(
            f"{source} has format version {version}, and this release reads up to {max_version}. "
            "Upgrade cxrjax."
        )
