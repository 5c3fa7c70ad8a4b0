"""Estimating a quantity with its own range and unit, such as a bone age or a percentage of tumour cells."""

import math
import random
from collections.abc import Iterator
from typing import override

from studystats.study.cases import Case
from studystats.study.design.counterbalancing import Levels
from studystats.study.forms.fields import Column, Field, Form, NumberField, draw_fraction
from studystats.study.forms.texts import format_text
from studystats.study.labels import append_unit
from studystats.study.tasks.base import JUDGEMENT, CellGetter
from studystats.study.tasks.estimate import EstimateTask


class QuantityTask(EstimateTask):
    """The judgement is a number in `range`, and is correct within the model's tolerance of the truth."""

    @property
    def range(self) -> tuple[float, float]:
        assert self.settings.model.range
        return self.settings.model.range

    def _build_column(self, name: str, description: str) -> Column:
        model, (low, high) = self.settings.model, self.range
        return Column(name, description.format(model.outcome), f"{low:g} to {high:g} {model.unit}".strip())

    def _build_field(self, label_key: str, column: Column, reminder: str = "") -> Field:
        model, (low, high) = self.settings.model, self.range
        label = format_text(label_key, outcome=model.outcome, low=low, high=high)
        return NumberField(
            name=JUDGEMENT, label=label, range=self.range, unit=model.unit, reminder=reminder, column=column
        )

    @override
    def format_judgement(self, judgement: object) -> str:
        return append_unit(str(judgement), self.settings.model.unit)

    @override
    def format_feedback(self, case: Case) -> str:
        # A computed truth keeps all its digits for the analysis.
        decimals = max(4 - math.ceil(math.log10(self.range[1] - self.range[0])), 0)
        truth = f"{round(float(case.truth), decimals):z.12g}"
        return format_text("feedback.truth", truth=self.format_judgement(truth))

    @override
    def list_first_fields(self, case: Case, levels: Levels) -> list[Field]:
        column = self._build_column("initial", "Estimated {} before the advice")
        return [self._build_field("quantity.first_label", column)]

    @override
    def list_final_fields(self, case: Case, levels: Levels) -> list[Field]:
        column = self._build_column("final", "The final estimate of the {}")
        return [self._build_field("quantity.final_label", column, "quantity.reminder")]

    @override
    def describe_advice(self, case: Case, levels: Levels, first: object) -> dict[str, object]:
        return super().describe_advice(case, {**levels, "advice": "category"}, first) | {
            "advice": self.format_judgement(case.advice),
            "first": None if first is None else self.format_judgement(first),
        }

    @override
    def get_columns(self, case: Case, levels: Levels) -> dict[Column, CellGetter]:
        return {
            self._build_column("advice", "The model's estimate of the {}"): lambda case, *_: case.advice,
            self._build_column("truth", "The true {}"): lambda case, *_: case.truth,
        }

    @override
    def get_scale(self) -> dict[str, object]:
        return {"range": list(self.range), "tolerance": self.settings.model.tolerance}

    @override
    def simulate_forms(
        self, case: Case, levels: Levels, rng: random.Random, reliance: float
    ) -> Iterator[Form]:
        (low, high), error_sd = self.range, 1.5 * (case.tolerance or 0)
        decimals = max(2 - math.ceil(math.log10(high - low)), 0)
        estimate = min(max(round(rng.gauss(float(case.truth), error_sd), decimals), low), high)
        yield {JUDGEMENT: f"{estimate:.12g}"}
        shift = draw_fraction(rng, reliance) * (float(case.advice) - estimate)
        yield {JUDGEMENT: f"{min(max(round(estimate + shift, decimals + 2), low), high):.12g}"}
