"""Validation of user-edited TOML against a declared schema, with all errors in one message.

A schema is a subclass of `Section`. Keys match its fields in any case or spacing, a field without a default
is required, and its annotation says what the key takes:

    bool, str, float, TextList, Range   see the rules below; integers stay integers
    Annotated[int, Meta(ge=1, le=5)]    a bounded int or float
    Annotated[T, Rule(...)]             any other single value
    Annotated[T, Constraint(...)]       a T that also satisfies the constraint, if it is given
    Literal["a", "b"]                   one of these, in any case; "" means the first
    tuple[T, ...]                       a list of T, or one T
    dict[str, T]                        a table of any keys; `Annotated[str, parse_key]` converts them
    A                                   the section [key]; an absent one is validated as empty
    tuple[A, ...]                       the sections [[key]]
    A | B                               a section whose `tag_field` selects the class with that `tag`
    T | None                            T, with the default None

`msgspec.convert` does not serve here, since it matches keys exactly and stops at the first error.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import msgspec

from studystats.common.errors import InputError, suggest_name
from studystats.common.normalization import normalize_name

_MISSING: Any = object()
_get_fields = functools.cache(msgspec.structs.fields)


class Section(msgspec.Struct, frozen=True):
    """Base class of the schema of a TOML document or of one of its sections."""

    def iter_errors(self) -> Iterable[tuple[str, str]]:
        """Yield (key, cause) for each constraint between fields that is violated; the key may be "".

        Invalid fields hold placeholders of their type, and further errors for their keys are not shown.
        """
        return ()


@dataclass(frozen=True)
class Rule:
    """The validation of one value.

    Attributes:
        expected: What the value must be, worded to follow "must be".
        is_valid: Tests the value as TOML parsed it.
        convert: Converts a valid value to the field's type.
        placeholder: Replaces an invalid value in a field that has no default.
    """

    expected: str
    is_valid: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value
    placeholder: Any = 0


@dataclass(frozen=True)
class Constraint:
    """A further test of a converted value. `cause` is the message, after the key, if `is_met` is false."""

    cause: str
    is_met: Callable[[Any], object]


def is_number(value: object) -> bool:
    """Return whether `value` is a finite int or float. A bool is not a number."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_text_list(value: object) -> bool:
    items = _as_list(value)
    return len({item.strip().casefold() for item in items if isinstance(item, str)} - {""}) == len(items)


def _is_range(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(is_number, value)) and value[0] < value[1]


_RULES: dict[type, Rule] = {
    bool: Rule("true or false, without quotes", lambda value: isinstance(value, bool)),
    float: Rule("a number, without quotes", is_number),
    str: Rule(
        "text in quotes", lambda value: type(value) in (str, int), lambda value: str(value).strip(), ""
    ),
}
TextList = Annotated[
    tuple[str, ...],
    Rule(
        'a list of distinct texts in quotes, such as ["a", "b"]',
        _is_text_list,
        lambda value: tuple(item.strip() for item in _as_list(value)),
        (),
    ),
]
Range = Annotated[
    tuple[float, float], Rule("two numbers, the lower first, such as [0, 10]", _is_range, tuple, (0, 1))
]


def parse_settings[Schema](
    document: Mapping[str, object], schema: type[Schema] | UnionType, source: object
) -> Schema:
    """Validate `document` and return it as an instance of `schema`.

    Args:
        document: The parsed TOML.
        schema: A subclass of `Section`, or a union of tagged ones.
        source: The file that `document` came from, for the error message.

    Raises:
        InputError: With one entry in `problems` for each invalid, missing or unknown key.
    """
    errors: list[str] = []
    settings = _Validator(errors).convert_section(document, _list_alternatives(schema))
    if errors:
        raise InputError(f"{source} cannot be used:", errors)
    return settings


def _is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def _list_alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union other than None, or else `annotation` alone, with aliases resolved."""
    if isinstance(annotation, TypeAliasType):
        return _list_alternatives(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return [option for member in get_args(annotation) for option in _list_alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def _suggest_section(key: str, fields: Sequence[msgspec.structs.FieldInfo]) -> str:
    """Return a sentence that names the section among `fields` that has `key`, or "" if none has."""
    for info in fields:
        for section in filter(_is_section, _list_alternatives(info.type)):
            if normalize_name(key) in (normalize_name(each.encode_name) for each in _get_fields(section)):
                return f" Move it under [{info.encode_name}]."
    return ""


def _make_bounds_rule(number_type: type, bounds: Any) -> Rule:
    return Rule(
        f"a {'whole ' * (number_type is int)}number from {bounds.ge:,} to {bounds.le:,}, without quotes",
        lambda value: type(value) in (int, number_type) and bounds.ge <= value <= bounds.le,
        placeholder=bounds.ge,
    )


@dataclass
class _Validator:
    """Converts the values of one section. `prefix` names the section, and `errors` is the document's."""

    errors: list[str]
    prefix: str = ""
    top_level_keys: Sequence[str] = ()
    invalid_keys: list[str] = field(default_factory=list)

    def add_error(self, key: str, cause: str) -> None:
        self.errors.append(f"{self.prefix}'{key}' {cause}" if key else f"{self.prefix}{cause}")
        self.invalid_keys.append(key)

    def convert_section(self, table: Mapping[str, object], classes: Sequence[Any]) -> Any:
        """Convert `table` to the only one of `classes`, or to the one whose tag it has."""
        values = {normalize_name(key): value for key, value in table.items()}
        if len(values) < len(table):
            self.add_error("", "a key is given twice, in two spellings")
        schema, known_keys = classes[0], []
        if tag_key := schema.__struct_config__.tag_field:
            by_tag = {option.__struct_config__.tag: option for option in classes}
            tag = values.get(normalize_name(tag_key), _MISSING)
            schema = by_tag[self.convert_choice(tag_key, tag, list(by_tag), is_required=True)]
            known_keys.append(tag_key)
            if tag_key in self.invalid_keys:
                # The other keys depend on the tag, so their errors are discarded.
                self.errors = []
        fields = _get_fields(schema)
        known_keys += [info.encode_name for info in fields]
        self.top_level_keys = self.top_level_keys or known_keys
        arguments = {}
        for info in fields:
            key, value = info.encode_name, values.get(normalize_name(info.encode_name), _MISSING)
            if value is not _MISSING or info.required or _is_section(info.type):
                value = self.convert_value(key, value, info.type, is_required=info.required)
                if info.required or key not in self.invalid_keys:
                    arguments[info.name] = value
        section = schema(**arguments)
        invalid_keys = set(self.invalid_keys) - {""}
        for key, cause in section.iter_errors():
            if key not in invalid_keys:
                self.add_error(key, cause)
        unknown_keys = values.keys() - map(normalize_name, known_keys)
        for key in table:
            if normalize_name(key) in unknown_keys:
                is_misplaced = normalize_name(key) in map(normalize_name, self.top_level_keys)
                hint = (
                    " Move it above the first [section]." if is_misplaced else _suggest_section(key, fields)
                )
                hint = hint or suggest_name(key, known_keys)
                self.add_error(key, f"is not a setting here.{hint}")
        return section

    def convert_value(self, key: str, value: Any, annotation: Any, *, is_required: bool = False) -> Any:
        """Convert the `value` of `key` to the type `annotation`; return a placeholder if it is invalid."""
        annotation, *other_classes = _list_alternatives(annotation)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if _is_section(annotation):
            rule = Rule(f"a section, [{key}]", lambda table: isinstance(table, dict), placeholder={})
            table = {} if value is _MISSING else self.apply_rule(key, value, rule)
            return self.enter_section(f"[{key}]").convert_section(table, [annotation, *other_classes])
        if origin is Annotated and isinstance(constraint := arguments[-1], Constraint):
            inner_type = Annotated[arguments[:-1]] if len(arguments) > 2 else arguments[0]
            value = self.convert_value(key, value, inner_type, is_required=is_required)
            if key not in self.invalid_keys and not constraint.is_met(value):
                self.add_error(key, constraint.cause)
            return value
        if origin is Annotated:
            rule = arguments[1] if isinstance(arguments[1], Rule) else _make_bounds_rule(*arguments)
            return self.apply_rule(key, value, rule)
        if origin is Literal:
            return self.convert_choice(key, value, arguments, is_required=is_required)
        if origin is tuple:
            return self.convert_list(key, value, arguments[0])
        if origin is dict:
            return self.convert_table(key, value, *arguments)
        value = self.apply_rule(key, value, _RULES[annotation])
        if value == "" and is_required and key not in self.invalid_keys:
            self.add_error(key, "must not be empty")
        return value

    def enter_section(self, heading: str) -> "_Validator":
        return replace(self, prefix=f"{heading}: ", invalid_keys=[])

    def apply_rule(self, key: str, value: object, rule: Rule) -> Any:
        if value is not _MISSING and rule.is_valid(value):
            return rule.convert(value)
        self.add_error(key, f"{'is missing: give' if value is _MISSING else 'must be'} {rule.expected}")
        return rule.placeholder

    def convert_choice(self, key: str, value: object, options: Sequence[str], *, is_required: bool) -> str:
        choice = self.convert_value(key, value, str, is_required=is_required).casefold()
        if choice and choice not in options:
            self.add_error(key, f"must be one of: {', '.join(options)}.{suggest_name(choice, options)}")
        return choice if choice in options else options[0]

    def convert_list(self, key: str, value: object, item_type: Any) -> tuple[Any, ...]:
        classes = _list_alternatives(item_type)
        if not _is_section(classes[0]):
            return tuple(self.convert_value(key, item, item_type) for item in _as_list(value))
        rule = Rule(
            f"sections, each headed [[{key}]]",
            lambda tables: isinstance(tables, list) and all(isinstance(table, dict) for table in tables),
            placeholder=[],
        )
        return tuple(
            self.enter_section(f"[[{key}]] {number}").convert_section(table, classes)
            for number, table in enumerate(self.apply_rule(key, value, rule), 1)
        )

    def convert_table(self, key: str, value: object, key_type: Any, item_type: Any) -> dict[str, Any]:
        rule = Rule("a table such as { name = value }", lambda table: isinstance(table, dict), placeholder={})
        parse_key, entries = (get_args(key_type) or [str])[-1], {}
        for name, item in self.apply_rule(key, value, rule).items():
            try:
                entries[parse_key(name)] = self.convert_value(f"{key}.{name}", item, item_type)
            except InputError as error:
                self.add_error(key, f"has an invalid key: {error}")
        return entries
