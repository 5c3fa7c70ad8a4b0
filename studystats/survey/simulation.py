"""Simulated participants, for trying the export and the analysis before anyone is invited."""

import itertools
import math
import random
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from studystats.common.directories import is_vacant
from studystats.common.errors import InputError, suggest_name
from studystats.common.files import StrPath
from studystats.study.database import open_database
from studystats.study.design.counterbalancing import Levels, Trial
from studystats.study.directory import DATABASE_FILE, LOCK_FILE, STUDY_DIRECTORY, Study, read_study
from studystats.study.forms.fields import Form, draw_fraction
from studystats.study.protocol import ADVICE_OPENED, DONE, FIRST, SCREENING, Page, StudyProtocol
from studystats.study.sections.factors import get_timing
from studystats.study.sections.levels import WITH_CASE
from studystats.study.session import SIMULATED_PREFIX, StudySession, generate_token
from studystats.study.storage.outputs import purge_outputs
from studystats.survey.backup import copy_files, reject_nested_copy

MAX_PARTICIPANTS = 1_000
# The sum of the beta distribution's parameters: between participants, and the least between cases.
PARTICIPANT_CONCENTRATION, MIN_CONCENTRATION = 8, 0.1
# The probabilities of opening advice that is on request, and of passing an attention check for certain.
OPEN_PROBABILITY, ATTENTIVE_PROBABILITY = 0.6, 0.95
# The median time on a page with a time limit, as a fraction of the limit.
TIME_LIMIT_FRACTION = 0.3


class _RelianceModel:
    """Reliance by condition, case and participant. The arguments are those of `simulate_study`.

    Each case and each participant has one quantile of a beta distribution, under all conditions. So a
    condition's mean is exactly `reliance` plus its `effects`, with no clipping.
    """

    def __init__(
        self, study: Study, reliance: float, effects: Mapping[str, float], case_sd: float, rng: random.Random
    ) -> None:
        settings = study.settings
        self.reliance, self.case_sd, self.factors = reliance, case_sd, settings.varied
        self.effects = {level.casefold(): effect for level, effect in effects.items()}
        if not 0 <= case_sd <= 0.5:
            raise InputError(f"--case-sd must be from 0 to 0.5, not {case_sd:g}.")
        known = [level for factor in settings.varied for level in settings.conditions[factor]]
        for level in sorted(self.effects.keys() - known):
            raise InputError(
                f"--effect names '{level}', but the levels that this study compares are: "
                f"{', '.join(known) or 'none'}.{suggest_name(level, known)}"
            )
        for levels in settings.combine_levels(settings.varied):
            if not 0 <= (mean := self._compute_mean(levels)) <= 1:
                raise InputError(
                    f"--reliance plus --effect must be from 0 to 1, "
                    f"but is {mean:g} under {', '.join(levels.values())}."
                )
        # Stratified quantiles keep the mean of even a few cases near the requested one.
        names = rng.sample(list(study.cases), len(study.cases))
        self.case_quantiles = {name: (index + 0.5) / len(names) for index, name in enumerate(names)}

    def _compute_mean(self, levels: Levels) -> float:
        return round(self.reliance + sum(self.effects.get(levels[factor], 0) for factor in self.factors), 9)

    def compute_reliance(self, trial: Trial, participant_quantile: float) -> float:
        """Return the reliance in `trial` of the participant at `participant_quantile`."""
        mean = self._compute_mean(trial.levels)
        if variance := self.case_sd**2:
            concentration = max(mean * (1 - mean) / variance - 1, MIN_CONCENTRATION)
            mean = _compute_beta_quantile(mean, concentration, self.case_quantiles[trial.case])
        return _compute_beta_quantile(mean, PARTICIPANT_CONCENTRATION, participant_quantile)


def _compute_beta_quantile(mean: float, concentration: float, quantile: float) -> float:
    from scipy.special import betaincinv

    if not 0 < mean < 1:
        return mean
    return round(float(betaincinv(concentration * mean, concentration * (1 - mean), quantile)), 9)


def simulate_study(
    folder: StrPath,
    out: StrPath,
    *,
    participants: int = 24,
    reliance: float = 0.4,
    effects: Mapping[str, float] | None = None,
    case_sd: float = 0.1,
    seed: int = 0,
    force: bool = False,
) -> Path:
    """Copy a study, and fill the copy with simulated participants. No person can ever join the copy.

    Args:
        folder: The study directory.
        out: The directory to write.
        participants: The number of participants.
        reliance: Their mean weight of advice, or their probability of switching to the model's diagnosis.
            It is the same for correct and incorrect advice.
        effects: What each named level of a condition adds to `reliance`.
        case_sd: The standard deviation of the mean reliance between cases. A mean near 0 or 1 limits it.
        seed: The random seed.
        force: Whether to replace an earlier simulation in `out`.

    Returns:
        The copy's path.
    """
    if not 1 <= participants <= MAX_PARTICIPANTS or not 0 <= reliance <= 1:
        raise InputError(
            f"--participants must be from 1 to {MAX_PARTICIPANTS:,}, and --reliance from 0 to 1."
        )
    study, target, rng = read_study(folder), Path(out), random.Random(seed)
    model = _RelianceModel(study, reliance, effects or {}, case_sd, rng)
    reject_nested_copy(study.folder, target)
    with (
        STUDY_DIRECTORY.stage_directory(
            target, lambda: _list_obsolete_files(target, force)
        ) as staging_directory,
        open_database(staging_directory, create=True, simulated=True) as database,
    ):
        copy_files(study.folder, study.files, staging_directory)
        session = StudySession(study, database)
        for _ in range(participants):
            _simulate_participant(session, rng, model)
        purge_outputs(target, lambda ids: {name for name in ids if name.startswith(SIMULATED_PREFIX)})
    return target


def _list_obsolete_files(target: Path, force: bool) -> list[str]:
    if not is_vacant(target, [LOCK_FILE]):
        with open_database(target, create=False) as database:
            if not database.get_metadata("simulated"):
                raise InputError(
                    f"{target} exists and is not a simulated copy of a study. Choose another directory."
                )
    # A leftover write-ahead log belongs to the old database.
    log_names = [path.name for path in target.glob(f"{DATABASE_FILE}-*")]
    return STUDY_DIRECTORY.list_replaceable_files(target, force=force) + log_names


def _simulate_participant(session: StudySession, rng: random.Random, model: _RelianceModel) -> None:
    def draw_shown_at(page: Page) -> float:
        mean = math.log(TIME_LIMIT_FRACTION * page.time_limit) if page.time_limit else 2.7
        return time.time() - rng.lognormvariate(mean, 0.4)

    token, protocol = generate_token(), session.protocol
    session.database.add_invitation(token)
    consent = {field.name: "yes" for field in protocol.consent_page.fields}
    session.enrol_participant(token, consent, shown_at=draw_shown_at(protocol.consent_page))
    participant = session.database.find_participant(token)
    assert participant
    quantile = rng.random()
    reliances = {trial: model.compute_reliance(trial, quantile) for trial in participant.trials}
    mean_reliance = sum(reliances.values()) / len(reliances)
    pages, index = session.locate_participant(participant)
    case_forms: Iterator[Form] = iter(())
    while (page := pages[index]).kind != DONE:
        form = _simulate_checks(protocol, page, rng)
        if page.trial and page.case_levels:
            is_with_case = get_timing(page.case_levels) == WITH_CASE
            if page.kind == FIRST or is_with_case:
                case = session.study.cases[page.trial.case]
                forms = protocol.task.simulate_forms(case, page.case_levels, rng, reliances[page.trial])
                case_forms = itertools.islice(forms, is_with_case, None)
            form |= next(case_forms)
            form |= _simulate_ratings(protocol, page, form, rng)
            if page.offers_advice and rng.random() < OPEN_PROBABILITY:
                form[ADVICE_OPENED] = "yes"
        for field in page.fields:
            if field.name not in form:
                form |= field.simulate_inputs(rng, mean_reliance)
        index, _ = session.submit_form(
            replace(participant, next_page=page.id), index, form, shown_at=draw_shown_at(page)
        )


def _simulate_ratings(protocol: StudyProtocol, page: Page, form: Form, rng: random.Random) -> Form:
    """Return the input of the rating for ROC analysis on `page`, which follows the judgement in `form`."""
    for field in page.fields:
        if (question := protocol.questions.get(field.name)) and question.is_rating:
            (low, high), fraction = question.range, draw_fraction(rng, protocol.task.simulate_suspicion(form))
            value = low + (high - low) * fraction
            return {field.name: field.format_input(value if question.type == "number" else round(value))}
    return {}


def _simulate_checks(protocol: StudyProtocol, page: Page, rng: random.Random) -> dict[str, str]:
    """Return passing inputs for the screening questions on `page`, and for most of its attention checks."""
    return {
        field.name: field.format_input(question.accept[0])
        for field in page.fields
        if (question := protocol.questions.get(field.name))
        and question.accept
        and (page.kind == SCREENING or rng.random() < ATTENTIVE_PROBABILITY)
    }
