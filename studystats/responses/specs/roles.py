"""The roles that a response table's columns can have."""

from collections.abc import Iterable

from studystats.common.errors import InputError, suggest_name
from studystats.common.normalization import normalize_name

ESTIMATE_ROLES = ("initial", "advice", "final", "truth")
RATING_ROLES = ("initial_rating", "rating")
PLAIN_ROLES = (
    *("participant", "case", *ESTIMATE_ROLES, "condition"),
    *("session", "block", "agreed", "order", "seconds", "comment", *RATING_ROLES),
)
# "initial:NAME" and "final:NAME" are a further measure, such as confidence, before and after the advice.
# "measure:NAME" is one that is taken once per trial, or once per block.
ROLE_PREFIXES = ("condition", "model", "user", "trust", "about", "initial", "final", "measure")
ALL_ROLES = ", ".join([*PLAIN_ROLES, *(f"{prefix}:NAME" for prefix in ROLE_PREFIXES)])
_ROLE_BY_NAME = {normalize_name(role): role for role in PLAIN_ROLES} | {
    "participantid": "participant",
    "caseid": "case",
}


def find_role(text: str) -> str | None:
    """Return the role that `text` names, in any case or spacing, or None if it names none."""
    prefix, colon, name = (part.strip() for part in text.partition(":"))
    if not colon:
        return _ROLE_BY_NAME.get(normalize_name(prefix))
    return f"{normalize_name(prefix)}:{name}" if name and normalize_name(prefix) in ROLE_PREFIXES else None


def parse_role(text: str) -> str:
    """Return the role that `text` names, or raise `InputError` listing the roles."""
    if (role := find_role(text)) is None:
        raise InputError(f"'{text}' is not a role.{suggest_name(text, PLAIN_ROLES)} The roles: {ALL_ROLES}.")
    return role


def match_name(name: str, known_names: Iterable[str], noun: str) -> str:
    """Return the one of `known_names` that equals `name` in any case or spacing.

    Raises:
        InputError: There is none. The message calls the name a `noun`, such as "outcome".
    """
    name_by_key = {normalize_name(known_name): known_name for known_name in known_names}
    if normalize_name(name) not in name_by_key:
        raise InputError(
            f"There is no {noun} '{name}'.{suggest_name(name, name_by_key.values())} "
            f"Known: {', '.join(name_by_key.values()) or 'none'}."
        )
    return name_by_key[normalize_name(name)]


def get_role_prefix(role: str) -> str:
    """Return `role` without its colon and the name after it."""
    return role.partition(":")[0]


def is_answer_role(role: str) -> bool:
    """Return whether `role` holds a participant's answer about a case."""
    return get_role_prefix(role) in (
        "initial",
        "final",
        "agreed",
        "user",
        "measure",
        "comment",
        *RATING_ROLES,
    )


def is_reading_role(role: str) -> bool:
    """Return whether `role` distinguishes one participant's readings of one case."""
    return get_role_prefix(role) in ("condition", "session")


def is_participant_role(role: str) -> bool:
    """Return whether `role` has one value per participant, instead of one per trial."""
    return get_role_prefix(role) in ("trust", "about")
