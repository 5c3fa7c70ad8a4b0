import tomllib
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from studystats.common.errors import InputError
from studystats.common.settings_schema import Range, Section, TextList, parse_settings


class ChoiceQuestion(Section, tag_field="type", tag="choice"):
    choices: TextList = ()

    def iter_errors(self):
        if len(self.choices) < 2:
            yield "choices", "must list at least two"


class ScaleQuestion(Section, tag_field="type", tag="scale"):
    range: Range = (0, 10)


type Question = ChoiceQuestion | ScaleQuestion


class ModelSection(Section):
    outcome: str
    threshold: Annotated[float, Meta(ge=0.1, le=99.9)] = 50.0


class Document(Section):
    model: ModelSection
    case_count: Annotated[int, Meta(ge=1, le=5000)]
    patient_data: Literal["real", "simulated"] = "real"
    open_link: bool = False
    version: str | None = None
    margins: dict[str, tuple[float, ...]] | None = None
    questions: tuple[Question, ...] = ()


VALID = 'case_count = 4\nmodel.outcome = "GDM"\n'


def parse_toml(text):
    return parse_settings(tomllib.loads(text), Document, "study.toml")


def test_keys_and_values_are_normalized():
    actual = parse_toml(
        '"Case Count" = 4\nPATIENT-DATA = " Simulated"\nversion = 2\nmargins = {A = 1, a = [2, 3]}\n'
        'questions = [{Type = "Choice", choices = [" a", "b"]}, {type = "scale"}]\n[Model]\noutcome = " GDM "'
    )
    assert actual == Document(
        model=ModelSection("GDM"),
        case_count=4,
        patient_data="simulated",
        version="2",
        margins={"A": (1,), "a": (2, 3)},
        questions=(ChoiceQuestion(("a", "b")), ScaleQuestion()),
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "",
            [
                "[model]: 'outcome' is missing: give text in quotes",
                "'case_count' is missing: give a whole number from 1 to 5,000, without quotes",
            ],
        ),
        (
            'case_count = true\nopen_lnik = 1\n[model]\noutcome = " "\nthreshold = nan\nopen_link = true',
            [
                "[model]: 'outcome' must not be empty",
                "[model]: 'threshold' must be a number from 0.1 to 99.9, without quotes",
                "[model]: 'open_link' is not a setting here. Move it above the first [section].",
                "'case_count' must be a whole number from 1 to 5,000, without quotes",
                "'open_lnik' is not a setting here. Did you mean 'open_link'?",
            ],
        ),
        (VALID + "CaseCount = 4", ["a key is given twice, in two spellings"]),
        (VALID + 'open_link = "false"', ["'open_link' must be true or false, without quotes"]),
        (VALID + 'margins.a = ["1"]', ["'margins.a' must be a number, without quotes"]),
        (VALID + "[questions]", ["'questions' must be sections, each headed [[questions]]"]),
        (
            VALID + 'questions = [{type = "choise", x = 1}, {type = "choice", choices = "a", range = [0, 1]},'
            '{type = "choice", choices = ["a", "A"]}, {type = "scale", range = [1, 1]}]',
            [
                "[[questions]] 1: 'type' must be one of: choice, scale. Did you mean 'choice'?",
                "[[questions]] 2: 'choices' must list at least two",
                "[[questions]] 2: 'range' is not a setting here.",
                '[[questions]] 3: \'choices\' must be a list of distinct texts in quotes, such as ["a", "b"]',
                "[[questions]] 4: 'range' must be two numbers, the lower first, such as [0, 10]",
            ],
        ),
    ],
)
def test_all_errors_are_listed_once(text, expected):
    with pytest.raises(InputError, match=r"study\.toml cannot be used") as raised:
        parse_toml(text)
    assert list(raised.value.problems) == expected


def test_a_tag_selects_the_schema_of_a_document():
    assert parse_settings({"type": "scale"}, ChoiceQuestion | ScaleQuestion, "a.toml") == ScaleQuestion()
    with pytest.raises(InputError, match="'type' is missing"):
        parse_settings({}, ChoiceQuestion | ScaleQuestion, "a.toml")
