"""The types of question. Each declares its keys in study.toml, and builds its field.

In `about:preference`, a choice that names an explanation is offered only to participants who saw it. Its name
is its level, or "Feature contribution" or "Similar patients". "Both" needs contributions and an example, and
"None" is always offered. If every choice names an explanation, any other that the participant saw is added.
With fewer than two choices left, the question is not asked.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, cast, override

from msgspec import Meta, field, structs

from studystats.common.normalization import normalize_name
from studystats.common.settings_schema import Constraint, Range, Rule, Section, TextList, is_number
from studystats.study.forms.fields import (
    ChoiceField,
    Column,
    Field,
    MultipleChoiceField,
    NumberField,
    RatingField,
    TextField,
)
from studystats.study.forms.texts import TEXTS, format_text
from studystats.study.sections.factors import Levels, is_aided, match_levels

MAX_SCALE_POINTS = 11
PREFERENCE_QUESTION = "about:preference"
# The name of the question, and of the column, from which ROC curves are drawn.
RATING = "rating"
# The explanations that contain others.
_EXPLANATION_PARTS = {"both": ("contribution", "example"), "maps": ("findings",)}

Alternatives = Annotated[TextList, Constraint("must list at least two", lambda texts: len(texts) >= 2)]


# One number, or the lowest and the highest.
AcceptedNumbers = Annotated[
    tuple[float, ...],
    Rule(
        "a number, or the lowest and highest such as [2, 70]",
        lambda value: (
            is_number(value)
            or (
                isinstance(value, list)
                and len(value) == 2
                and all(map(is_number, value))
                and value[0] <= value[1]
            )
        ),
        lambda value: tuple(value) if isinstance(value, list) else (value, value),
    ),
]
_NUMERIC_TYPES = ("agreement", "scale", "number")


class Question(Section, frozen=True, kw_only=True, tag_field="type"):
    """One [[questions]] section. Each type is a subclass, which declares the further keys that it takes.

    Attributes:
        type: The kind of answer.
        name: The question's purpose and its column in the export.
        text: What participants read.
        required: Whether it must be answered; false by default for `text`.
        when: Once at the `end` or `start`, or with each `answer` or `block`.
        after_case: Ask it once, after this case.
        only: The conditions in which to ask it, as in `{ assistance = ["aided"] }`.
        positive: The diagnosis that a `rating` rates, if there are over two.
        choices: The answers of a `choice` or `multiple`.
        range: The limits of a `scale` (0 to 10) or a `number` (0 to 100).
        ends: The labels of a scale's two ends.
        accept: What passes a check: a number, `[lowest, highest]`, or a list of choices.
        reverse: Reverse a trust item's score.
    """

    name: str
    text: str
    required: bool = True
    when: Literal["end", "start", "answer", "block"] = "end"
    after_case: Annotated[int, Meta(ge=1, le=1_000)] | None = None
    only: dict[str, TextList] = field(default_factory=dict)
    positive: str = ""
    # The values of the keys that a type does not declare. Fingerprints contain them.
    choices = cast(tuple[str, ...], ())
    range = cast(tuple[float, float], (1, 5))
    ends = cast(tuple[str, ...], ())
    accept = cast(tuple[Any, ...], ())
    reverse = False

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def prefix(self) -> str:
        """The part of `name` before its colon, if it has one."""
        return self.name.partition(":")[0] if ":" in self.name else ""

    @property
    def moment(self) -> str:
        """`when`, or "screening" for a question that precedes the instructions."""
        return "screening" if self.prefix == "screening" else self.when

    @property
    def is_rating(self) -> bool:
        return normalize_name(self.name) == RATING

    @property
    def is_repeated(self) -> bool:
        return self.when in ("answer", "block")

    @override
    def iter_errors(self) -> Iterator[tuple[str, str]]:
        prefix, is_check = self.prefix, self.prefix in ("attention", "screening")
        if self.is_repeated:
            if prefix:
                yield (
                    "name",
                    f'must have no colon where when = "{self.when}", such as "confidence" or "workload"',
                )
        elif not (self.name.partition(":")[2] and (is_check or prefix in ("trust", "about"))):
            yield (
                "name",
                "must be trust:<factor> or about:<trait>, or else attention:<name> or screening:<name>",
            )
        if self.name.replace("_", " ").casefold() in ("timed out", "advice opened"):
            yield "name", "is that of a flag in the export. Choose another"
        if self.when == "block" and self.name.replace("_", " ").casefold().startswith("final "):
            yield "name", "must not start with 'final', which the export adds to a question about an answer"
        if prefix == "trust" and self.type not in ("agreement", "scale"):
            yield "type", "must be agreement or scale for a trust question"
        if prefix == "trust" and self.when == "start":
            yield "when", 'must be "end" for an item of the trust score. Name a prior attitude about:<trait>'
        if prefix != "trust" and self.reverse:
            yield "reverse", "is only for a trust question"
        if self.is_rating and not (self.when == "answer" and self.type in _NUMERIC_TYPES):
            yield (
                "name",
                f'"{RATING}" is for ROC analysis: give it when = "answer" and the type scale or number',
            )
        if self.after_case and self.moment != "end":
            yield "after_case", "cannot be combined with 'when', or given to a screening question"
        if prefix == "screening" and (self.only or self.when != "end"):
            yield (
                "",
                "a screening question is asked of everyone, right after consent: remove 'only' and 'when'",
            )
        if is_check and not (self.accept and self.required):
            yield (
                "accept",
                "must give the answers that pass, of a required choice, agreement, scale or number",
            )
        if self.accept and not is_check:
            yield "accept", "is only for a question named attention:<name> or screening:<name>"
        if self.choices and not set(self.accept) < set(self.choices):
            yield "accept", f"must be some, but not all, of the choices: {', '.join(self.choices)}"
        if self.accept and self.type in _NUMERIC_TYPES:
            is_whole = self.type == "number" or not any(limit % 1 for limit in self.accept)
            if not (is_whole and self.range[0] <= self.accept[0] and self.accept[1] <= self.range[1]):
                yield "accept", f"must be possible answers, from {self.range[0]:g} to {self.range[1]:g}"
            elif self.accept == self.range:
                yield "accept", "must be some, but not all, of the possible answers"

    def is_accepted(self, value: Any) -> bool:
        """Return whether the answer `value` passes this attention check or screening question."""
        return value in self.accept if self.choices else self.accept[0] <= value <= self.accept[1]

    def is_asked(self, conditions: Iterable[Levels]) -> bool:
        """Return whether it applies under any of `conditions`. By default, trust is rated only of advice."""
        is_about_advice = not self.only and self.name.partition(":")[0].casefold() == "trust"
        return any(
            is_aided(levels) if is_about_advice else match_levels(self.only, levels) for levels in conditions
        )

    def build_field(self, input_name: str, stage: str = "block") -> Field:
        """Return the question's field, whose input is named `input_name`.

        If the question is repeated, `stage` says what it follows: "initial", "final" or "block".
        """
        raise NotImplementedError

    def _get_column_name(self, stage: str) -> str:
        if not self.is_repeated:
            return self.name
        if self.is_rating:
            return RATING if stage == "final" else f"{stage}_{RATING}"
        if self.type not in _NUMERIC_TYPES:
            return f"{stage}_answer:{self.name}"
        return f"{'measure' if stage == 'block' else stage}:{self.name}"

    def _get_field_options(self, input_name: str, stage: str, values: str = "") -> dict[str, Any]:
        """Return the arguments that all fields take. `values` describes the answers in the codebook."""
        return {
            "name": input_name,
            "stored_name": f"{self.when}:{self.name}" if self.is_repeated else self.name,
            "label": self.text if self.required else format_text("field.optional", label=self.text),
            "column": Column(self._get_column_name(stage), self.text, values),
            "required": self.required,
            "missing_error": format_text("field.missing"),
        }


class AgreementQuestion(Question, frozen=True, kw_only=True, tag="agreement"):
    """A five-point Likert item. `reverse` reverses its score."""

    reverse: bool = False
    accept: AcceptedNumbers = ()

    @override
    def build_field(self, input_name: str, stage: str = "block") -> Field:
        options = [(point, format_text(f"agreement.{point}")) for point in range(1, 6)]
        values = "; ".join(f"{point} = {label}" for point, label in options)
        return RatingField(
            **self._get_field_options(input_name, stage, values),
            options=options,
            layout="agreement",
            reverse=self.reverse,
        )


class ChoiceQuestion(Question, frozen=True, kw_only=True, tag="choice"):
    """One of `choices`."""

    choices: Alternatives
    accept: TextList = ()

    @override
    def build_field(self, input_name: str, stage: str = "block") -> Field:
        return ChoiceField(
            **self._get_field_options(input_name, stage, "; ".join(self.choices)),
            options=[(choice, choice) for choice in self.choices],
            layout="pairs",
        )


class MultipleChoiceQuestion(Question, frozen=True, kw_only=True, tag="multiple"):
    """Any number of `choices`; at least one if `required`."""

    choices: Alternatives

    @override
    def build_field(self, input_name: str, stage: str = "block") -> Field:
        return MultipleChoiceField(**self._get_field_options(input_name, stage), choices=self.choices)


class ScaleQuestion(Question, frozen=True, kw_only=True, tag="scale"):
    """A whole number in `range`, whose limits have the labels `ends`. `reverse` reverses its score."""

    range: Annotated[
        Range,
        Constraint(
            f"must be whole numbers, for at most {MAX_SCALE_POINTS} points",
            lambda limits: limits[0] % 1 == limits[1] % 1 == 0 and limits[1] - limits[0] < MAX_SCALE_POINTS,
        ),
    ] = (0, 10)
    ends: Annotated[
        TextList,
        Constraint(
            "must be two texts, for the lowest and the highest point", lambda ends: len(ends) in (0, 2)
        ),
    ] = ()
    reverse: bool = False
    accept: AcceptedNumbers = ()

    @override
    def build_field(self, input_name: str, stage: str = "block") -> Field:
        low, high = self.range
        values = f"{low:g} to {high:g}" + (f" ({' to '.join(self.ends)})" if self.ends else "")
        return RatingField(
            **self._get_field_options(input_name, stage, values),
            options=[(point, str(point)) for point in range(int(low), int(high) + 1)],
            layout="scale",
            ends=self.ends,
            reverse=self.reverse,
        )


class NumberQuestion(Question, frozen=True, kw_only=True, tag="number"):
    """A typed number in `range`."""

    range: Range = (0, 100)
    accept: AcceptedNumbers = ()

    @override
    def build_field(self, input_name: str, stage: str = "block") -> Field:
        values = f"{self.range[0]:g} to {self.range[1]:g}"
        return NumberField(**self._get_field_options(input_name, stage, values), range=self.range)


class TextQuestion(Question, frozen=True, kw_only=True, tag="text"):
    """Free text."""

    required: bool = False

    @override
    def build_field(self, input_name: str, stage: str = "block") -> Field:
        return TextField(**self._get_field_options(input_name, stage))


type AnyQuestion = (
    AgreementQuestion
    | ChoiceQuestion
    | MultipleChoiceQuestion
    | ScaleQuestion
    | NumberQuestion
    | TextQuestion
)


def adapt_question(question: Question, shown: Collection[str], known: Sequence[str]) -> Question | None:
    """Return `question` for a participant who saw the explanations `shown`, out of the levels `known`.

    Only `PREFERENCE_QUESTION` changes. It loses the choices that name an explanation that was not shown. If
    all its choices name one, it gains those that were shown and are missing. Return None if there is then
    nothing to choose between.
    """
    if normalize_name(question.name) != normalize_name(PREFERENCE_QUESTION) or not question.choices:
        return question
    keys = {level: f"explanation.{level}" for level in known}
    labels = {level: format_text(key) if key in TEXTS else level.capitalize() for level, key in keys.items()}
    levels = {
        normalize_name(name): level
        for level, label in labels.items()
        for name in (level, label, TEXTS.get(keys[level], label))
    }
    choice_levels = {choice: levels.get(normalize_name(choice)) for choice in question.choices}
    seen = {*shown, *(part for level in shown for part in _EXPLANATION_PARTS.get(level, ())), "none"}
    if seen.issuperset(_EXPLANATION_PARTS["both"]):
        seen.add("both")
    choices = [choice for choice, level in choice_levels.items() if level is None or level in seen]
    if None not in choice_levels.values():
        missing = [level for level in labels if level in shown and level not in choice_levels.values()]
        index = len([choice for choice in choices if choice_levels[choice] != "none"])
        choices[index:index] = [labels[level] for level in missing]
    return structs.replace(question, choices=tuple(choices)) if len(choices) > 1 else None
