"""The variables of the analysed table, under names that a model's formula can use."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studystats.analysis.outcomes import OutcomeValues
from studystats.analysis.trials import TrialMeasures
from studystats.inference.factorial import CODE_SUFFIX
from studystats.inference.pvalues import Floats
from studystats.responses.coding import Categories

ADVICE_CORRECT = "advice_correct"
SESSION = "session"
# The table has a categorical variable's level number under its identifier with this suffix.
LEVEL_SUFFIX = "_level"
# R's reserved words, and the names that the table and the formulas have already.
_RESERVED = "if else repeat while function for in next break participant case x y side"
type Variable = Floats | Categories
# A variable's kind ("outcome", "factor", "covariate" or "design") and name.
type VariableKey = tuple[str, str]


def make_identifier(name: str, used: Iterable[str]) -> str:
    """Return `name` as a lower-case ASCII identifier that is none of `used`, even with a suffix."""
    words = re.findall("[a-z0-9]+", unicodedata.normalize("NFKD", name).casefold())
    identifier = "_".join(words if words and words[0][0].isalpha() else ["v", *words])[:60]
    identifier += "_v" * identifier.endswith((CODE_SUFFIX, LEVEL_SUFFIX))
    taken, candidate, number = {*used, *_RESERVED.split()}, identifier, 1
    while candidate in taken:
        candidate = f"{identifier}_{(number := number + 1)}"
    return candidate


def is_observed(variable: Variable) -> np.ndarray:
    """Return the mask of the trials that have a value of `variable`."""
    return variable.codes >= 0 if isinstance(variable, Categories) else ~np.isnan(variable)


@dataclass(frozen=True)
class Variables:
    """The `outcomes` of `trials`, and what they can be modelled by. Each has one value per trial."""

    trials: TrialMeasures
    outcomes: Mapping[str, OutcomeValues]

    @cached_property
    def factors(self) -> dict[str, Categories]:
        """The conditions with several levels, and whether the advice was right, if that is known."""
        factors = {name: self.trials.responses.conditions[name] for name in self.trials.factors}
        if (correct := self.trials.advice_correct) is not None:
            codes = np.nan_to_num(correct, nan=-1).astype(np.intp)
            factors.setdefault(ADVICE_CORRECT, Categories(("wrong", "right"), codes))
        return factors

    @cached_property
    def covariate_names(self) -> list[str]:
        responses = self.trials.responses
        roles = [role for role in ("initial", "advice", "truth", "order") if role in responses.values]
        return list(dict.fromkeys([*roles, *responses.traits, *responses.single_measures]))

    def get_variable(self, kind: str, name: str) -> Variable:
        """Return the variable of `identifiers` that has this `kind` and `name`."""
        responses = self.trials.responses
        if kind == "outcome":
            return self.outcomes[name].values
        if kind == "factor":
            return self.factors[name]
        if kind == "design":
            return self._design_variables[name]
        if (trait := responses.traits.get(name)) is None:
            return (responses.values | responses.single_measures)[name]
        if isinstance(trait, Categories):
            return Categories(trait.levels, trait.codes[responses.participant])
        return trait[responses.participant]

    @cached_property
    def _design_variables(self) -> dict[str, Variable]:
        responses = self.trials.responses
        variables: dict[str, Variable | None] = {SESSION: responses.session, "block": responses.block}
        variables |= {role: responses.values.get(role) for role in ("final", "initial_rating", "rating")}
        return {name: variable for name, variable in variables.items() if variable is not None}

    @cached_property
    def identifiers(self) -> dict[VariableKey, str]:
        """The name of each variable in formulas and in the analysed table, in the order of its columns."""
        identifiers: dict[VariableKey, str] = {}
        for kind, names in (
            ("factor", self.factors),
            ("covariate", self.covariate_names),
            ("design", self._design_variables),
            ("outcome", self.outcomes),
        ):
            for name in names:
                identifiers[kind, name] = make_identifier(name, identifiers.values())
        return identifiers
