"""Field types. A field declares how it is rendered, parsed, exported and simulated."""

import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

from studystats.common.normalization import parse_number
from studystats.study.forms.texts import format_text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")

# The submitted text by input name, and the parsed JSON values by field key.
type Form = Mapping[str, str]
type Answer = Mapping[str, Any]


@dataclass(eq=False)
class FormError(Exception):
    """A form that cannot be stored. `errors` has a message for each invalid input, by its name."""

    errors: Mapping[str, str]


@dataclass(frozen=True)
class Column:
    """One column of the export, with the `description` and possible `values` that the codebook lists."""

    name: str
    description: str
    values: str = ""


@dataclass(frozen=True, kw_only=True)
class Field:
    """One question on a page. A subclass's `widget` selects its markup in templates/fields.html.

    Attributes:
        name: The name of the form's input.
        label: The text that the participant reads.
        column: Its column in the export, if it has one.
        stored_name: Its key in the stored answer, if that is not `name`.
        required: If false, a blank input is stored as None.
        missing_error: The message for a blank input, if not that for an invalid one.
    """

    name: str
    label: str
    column: Column | None = None
    stored_name: str = ""
    required: bool = True
    missing_error: str = ""

    @property
    def key(self) -> str:
        return self.stored_name or self.name

    def parse_input(self, form: Form) -> object:
        """Return this field's value in `form`, or raise `FormError`."""
        text = form.get(self.name, "")
        if text.strip() or (self.required and not self.missing_error):
            return self._parse_text(text)
        if self.required:
            raise FormError({self.name: self.missing_error})
        return None

    def _parse_text(self, text: str) -> object:
        return text

    def get_columns(self) -> dict[Column, Callable[[Answer], object]]:
        """Return the export's columns, each with the function that takes its cell from the page's answer."""
        return {self.column: lambda answer: answer.get(self.key)} if self.column else {}

    def simulate_input(self, rng: random.Random, reliance: float) -> str:
        """Draw from `rng` the input of a simulated participant whose reliance on the model is `reliance`."""
        return ""

    def simulate_inputs(self, rng: random.Random, reliance: float) -> Form:
        """Return `simulate_input` for `rng` and `reliance`, by input name."""
        return {self.name: self.simulate_input(rng, reliance)}

    def format_input(self, value: object) -> str:
        """Return the input that is parsed as `value`."""
        return str(value)


@dataclass(frozen=True, kw_only=True)
class CheckboxField(Field):
    """A box that must be ticked."""

    widget = "checkbox"

    @override
    def _parse_text(self, text: str) -> bool:
        if text != "yes":
            raise FormError({self.name: self.missing_error})
        return True


@dataclass(frozen=True, kw_only=True)
class NumberField(Field):
    """A number within `range`. The text with the key `reminder` repeats the first judgement in the label."""

    widget = "number"
    range: tuple[float, float] = (0, 100)
    unit: str = ""
    reminder: str = ""

    @property
    def invalid_error(self) -> str:
        return format_text("field.invalid_number", low=self.range[0], high=self.range[1])

    @override
    def _parse_text(self, text: str) -> float:
        value, (low, high) = parse_number(text.strip().removesuffix("%")), self.range
        if value is None or not low <= value <= high:
            raise FormError({self.name: self.invalid_error})
        return int(value) if value.is_integer() else value

    @override
    def simulate_input(self, rng: random.Random, reliance: float) -> str:
        low, high = self.range
        return str(min(max(round(low + (high - low) * draw_fraction(rng, 0.2)), low), high))


@dataclass(frozen=True, kw_only=True)
class ChoiceField(Field):
    """Radio buttons, whose input is an index into `options`.

    Attributes:
        options: The (stored value, label) pairs.
        top_index: The option that is shown first.
        layout: The CSS class of the buttons.
        ends: The labels of the lowest and highest option, if any.
    """

    widget = "choice"
    options: Sequence[tuple[object, str]]
    top_index: int = 0
    layout: str = ""
    ends: Sequence[str] = ()

    @property
    def buttons(self) -> list[tuple[str, str]]:
        """The (input, label) pairs, in display order."""
        indices = sorted(range(len(self.options)), key=lambda index: index != self.top_index)
        return [(str(index), self.options[index][1]) for index in indices]

    @override
    def _parse_text(self, text: str) -> object:
        if text not in dict(self.buttons):
            raise FormError({self.name: format_text("field.invalid_choice")})
        return self.options[int(text)][0]

    @override
    def simulate_input(self, rng: random.Random, reliance: float) -> str:
        return str(rng.randrange(len(self.options)))

    @override
    def format_input(self, value: object) -> str:
        return str([option for option, _ in self.options].index(value))


@dataclass(frozen=True, kw_only=True)
class RatingField(ChoiceField):
    """Ordered options. A simulated rating rises with reliance, or falls with it if `reverse` is true."""

    reverse: bool = False

    @override
    def simulate_input(self, rng: random.Random, reliance: float) -> str:
        attitude = draw_fraction(rng, 0.3 + reliance / 2)
        return str(round((len(self.options) - 1) * (1 - attitude if self.reverse else attitude)))


@dataclass(frozen=True, kw_only=True)
class MultipleChoiceField(Field):
    """A checkbox for each of `choices`. The input `name`-INDEX is "yes" for each that is ticked."""

    widget = "multiple"
    choices: Sequence[str]

    @override
    def parse_input(self, form: Form) -> list[str]:
        ticked = [
            choice for index, choice in enumerate(self.choices) if form.get(f"{self.name}-{index}") == "yes"
        ]
        if self.required and not ticked:
            raise FormError({self.name: self.missing_error})
        return ticked

    @override
    def get_columns(self) -> dict[Column, Callable[[Answer], object]]:
        return {
            Column(f"{column.name}/{choice}", f"{column.description} {choice}", "yes; no"): (
                lambda answer, choice=choice: choice in answer[self.key] if self.key in answer else None  # type: ignore[misc]
            )
            for column in filter(None, [self.column])
            for choice in self.choices
        }

    @override
    def simulate_inputs(self, rng: random.Random, reliance: float) -> Form:
        indices = rng.sample(range(len(self.choices)), rng.randint(1, len(self.choices)))
        return {f"{self.name}-{index}": "yes" for index in indices}


@dataclass(frozen=True, kw_only=True)
class TextField(Field):
    """Free text of at most `max_length` characters, stored without control characters."""

    widget = "text"
    max_length: int = 2_000

    @override
    def _parse_text(self, text: str) -> str:
        text = _CONTROL_CHARACTERS.sub("", text).strip()
        if len(text) > self.max_length:
            raise FormError(
                {self.name: format_text("field.too_long", limit=self.max_length, length=len(text))}
            )
        return text

    @override
    def simulate_input(self, rng: random.Random, reliance: float) -> str:
        return "Simulated answer." if self.required else ""


@dataclass(frozen=True, kw_only=True)
class DetailField(TextField):
    """A line of text that is shown, and stored, only while the input `choice_name` is `choice_input`."""

    widget = "detail"
    choice_name: str
    choice_input: str
    max_length: int = 200

    @override
    def parse_input(self, form: Form) -> object:
        return super().parse_input(form) if form.get(self.choice_name) == self.choice_input else None


@dataclass(frozen=True, kw_only=True)
class SlidersField(Field):
    """A slider in whole percent for each of `findings`, which starts at the model's probability."""

    widget = "sliders"
    findings: Mapping[str, float]

    @override
    def parse_input(self, form: Form) -> dict[str, float]:
        sliders = [
            NumberField(name=f"finding-{index}", label=name, stored_name=name)
            for index, name in enumerate(self.findings)
        ]
        percents = parse_form(sliders, form)
        # An unmoved slider stores the model's exact probability, not the whole percent that it shows.
        return {
            name: probability if percents[name] == round(100 * probability) else percents[name] / 100
            for name, probability in self.findings.items()
        }

    def restore_values(self, form: Form) -> dict[str, float]:
        """Return the sliders' values in `form`, which is shown again; none if any is absent or invalid."""
        try:
            return self.parse_input(form) if form else {}
        except FormError:
            return {}

    @override
    def get_columns(self) -> dict[Column, Callable[[Answer], object]]:
        note = "equal to the model's if the slider was left alone, and empty if it was not shown"
        return {
            Column(f"user:{name}", f"The participant's probability of {name}; {note}", "0 to 1"): (
                lambda answer, name=name: answer.get(self.key, {}).get(name)  # type: ignore[misc]
            )
            for name in self.findings
        }


def parse_form(fields: Iterable[Field], form: Form) -> Answer:
    """Return the values of `fields` in `form`, or raise one `FormError` for all invalid inputs."""
    answer, errors = {}, dict[str, str]()
    for field in fields:
        try:
            answer[field.key] = field.parse_input(form)
        except FormError as error:
            errors |= error.errors
    if errors:
        raise FormError(errors)
    return answer


def draw_fraction(rng: random.Random, mean: float) -> float:
    """Draw from `rng` a beta-distributed number from 0 to 1 with expectation `mean`."""
    return rng.betavariate(8 * mean, 8 * (1 - mean)) if 0 < mean < 1 else mean
