"""Estimating a risk before and after the advice: Du et al. (2022), sections 2.5 and 2.6."""

import functools
import random
from collections.abc import Iterator
from typing import override

from studystats.common.html.texts import use_translation
from studystats.study.cases import HIGH, Case
from studystats.study.design.counterbalancing import Levels
from studystats.study.forms.fields import Column, Field, Form, NumberField, draw_fraction
from studystats.study.forms.texts import format_text
from studystats.study.tasks.base import JUDGEMENT, CellGetter, Task
from studystats.study.tasks.contributions import ContributionChart, build_charts


class EstimateTask(Task):
    """The judgement is a risk from 0 to 100, and is correct on the truth's side of `threshold`."""

    @property
    def threshold(self) -> float:
        """The lowest high estimate: the model's threshold if the study shows it, and otherwise 50."""
        return self.settings.model.threshold if self.settings.shows_threshold else 50.0

    @functools.cached_property
    def _charts(self) -> dict[str, ContributionChart]:
        cases, model = list(self.study.cases.values()), self.settings.model
        groups = [[case] for case in cases] if self.legacy else [cases]
        with use_translation(self.study.texts):
            label = format_text("case.missing_value") if self.labels_missing_values else ""
        return {name: chart for group in groups for name, chart in build_charts(group, model, label).items()}

    @override
    def format_judgement(self, judgement: object) -> str:
        return f"{judgement}%"

    @override
    def format_feedback(self, case: Case) -> str:
        return format_text(f"estimate.truth_{case.truth}", outcome=self.settings.model.outcome)

    @override
    def list_first_fields(self, case: Case, levels: Levels) -> list[Field]:
        outcome = self.settings.model.outcome
        return [
            NumberField(
                name=JUDGEMENT,
                label=format_text("estimate.first_label", outcome=outcome),
                unit="%",
                column=Column("initial", f"Estimated risk of {outcome} before the advice", "0 to 100"),
            )
        ]

    @override
    def list_final_fields(self, case: Case, levels: Levels) -> list[Field]:
        return [
            NumberField(
                name=JUDGEMENT,
                label=format_text("estimate.final_label"),
                unit="%",
                reminder="estimate.reminder",
                column=Column(
                    "final",
                    "Estimated risk after the advice; empty if the participant stopped here",
                    "0 to 100",
                ),
            )
        ]

    @override
    def describe_advice(self, case: Case, levels: Levels, first: object) -> dict[str, object]:
        material = case.material
        explanation = "" if material.find_picture(levels["explanation"]) else levels["explanation"]
        return {
            "first": first,
            "advice": case.advice,
            "risk": material.risk if levels["advice"] == "risk" else None,
            "chart": self._charts[case.name] if explanation in ("contribution", "both") else None,
            "has_common_scale": not self.legacy,
            "example": material.example if explanation in ("example", "both") else {},
            "similar": material.similar if explanation == "group" else None,
        }

    @override
    def get_columns(self, case: Case, levels: Levels) -> dict[Column, CellGetter]:
        advice_values = "0 = low risk; 100 = high risk; or the risk, if shown"
        truth_description = f"Whether the patient developed {self.settings.model.outcome}"
        return {
            Column("advice", "The model's advice, as shown", advice_values): (
                lambda case, levels, _: f"{_get_advice_value(case, levels):g}"
            ),
            Column("truth", truth_description, "0 = no; 100 = yes"): lambda case, *_: (
                100 * (case.truth == HIGH)
            ),
        }

    @override
    def get_scale(self) -> dict[str, object]:
        return {"range": [0, 100], "threshold": self.threshold}

    @override
    def simulate_forms(
        self, case: Case, levels: Levels, rng: random.Random, reliance: float
    ) -> Iterator[Form]:
        threshold = self.threshold / 100
        mean = threshold + 0.2 * (1 - threshold) if case.truth == HIGH else 0.8 * threshold
        estimate = min(max(round(100 * draw_fraction(rng, mean)), 1), 99)
        yield {JUDGEMENT: str(estimate)}
        shift = draw_fraction(rng, reliance) * (_get_advice_value(case, levels) - estimate)
        # A risk is often within a few points of the estimate, so a whole number would bias the weight.
        yield {JUDGEMENT: f"{round(estimate + shift, 2):g}"}


def _get_advice_value(case: Case, levels: Levels) -> float:
    """Return the risk of `case` if `levels` show it, and otherwise its category as 0 or 100."""
    risk = case.material.risk if levels["advice"] == "risk" else None
    return 100 * (case.advice == HIGH) if risk is None else risk
