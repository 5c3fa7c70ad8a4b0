"""What a training or a validation answers of TRIPOD+AI's items."""

from importlib import metadata

import numpy as np

from gdm.explanation.sentences import format_threshold
from gdm.reports.summary import PerformanceSummary
from gdm.training.splits import SEARCH_FOLD_COUNT
from gdm.training.trainer import SUBSAMPLE_NOTE_PREFIX, UNSTATED_POPULATION, Training
from studystats.common.errors import format_count
from studystats.common.reports.elements import Estimate
from studystats.common.reports.sample import describe_sample_size
from studystats.inference.discrimination import RESAMPLE_COUNT


def build_checklist_answers(summary: PerformanceSummary, training: Training | None) -> dict[str, str]:
    """Return what `summary` says of TRIPOD+AI's items, by number. `training` is None for a validation."""
    model, sample = summary.model, summary.sample
    main = next(iter(summary.performance.values()))
    answers = {
        "5a": f"The cohort was read from {sample.name}."
        if sample.name
        else "The cohort was given in memory.",
        "8a": f"Outcome: {model.outcome_definition}",
        "9b": f"The predictors were: {', '.join(feature.label for feature in model.features)}.",
        "10": describe_sample_size([sample.size_check], is_development=training is not None),
        "12e": "We measured discrimination by the AUROC and the AUPRC, overall accuracy by the Brier score, "
        "calibration by its slope, intercept and plot, and clinical use by net benefit. The 95% intervals "
        f"are percentiles of {RESAMPLE_COUNT:,} resamples of women, or cluster-robust Wald intervals for "
        "calibration; in subgroups they are cluster-robust DeLong and Wilson intervals. They do not include "
        "the variation that training again would bring.",
        "14": "Results are given for each level of each feature. No adjustment was made for fairness.",
        "15": f"The output is a risk, called high from {format_threshold(summary.threshold)}.",
        "18f": f"The software was cxrjax {metadata.version('cxrjax')}"
        + f", with scikit-learn {metadata.version('scikit-learn')}" * (training is not None)
        + ".",
        "20a": sample.flow.format_sentence(),
        "20b": "See the tables of characteristics and of missing values.",
        "21": f"{main.n:,} pregnancies were analysed, {main.with_gdm:,} of them with GDM.",
        "23a": f"The AUROC was {Estimate(main.auroc, main.ci['auroc'])}. See the tables of measures and "
        "of subgroups.",
    }
    if model.population != UNSTATED_POPULATION:
        answers["3b"] = f"Population: {model.population}"
    if summary.threshold == round(main.prevalence, 3):
        answers["15"] += " That is the cohort's prevalence."
    answers["5a"] += " It is simulated." * sample.simulated
    return answers | (
        _get_training_answers(summary, training) if training else _get_validation_answers(summary)
    )


def _get_training_answers(summary: PerformanceSummary, training: Training) -> dict[str, str]:
    model, candidate_count = summary.model, len(training.candidate_features)
    incomplete_count = int(np.isnan(summary.sample.values).any(axis=1).sum())
    algorithm = (
        "A support vector machine with an RBF kernel" if model.algorithm == "svm" else "Logistic regression"
    )
    balance = "SMOTE" if training.balance == "smote" else "class weights"
    return {
        "7": "Each cell was checked against its feature's type, and the published features against their "
        "plausible ranges.",
        "9a": f"They were selected by univariate tests from {candidate_count} candidates."
        if candidate_count > len(model.features)
        else "No candidate was dropped by feature selection.",
        "11": f"{incomplete_count:,} rows had a missing value, which was filled with the median or the "
        "commonest answer."
        if incomplete_count
        else "No row analysed had a missing value.",
        "12a": f"Every step was repeated inside each of {training.folds} outer folds of women (seed "
        f"{training.seed}), and every measure comes from the women that each fold held out. The final model "
        "was made from all of them in the same way.",
        "12b": "Numbers were standardised, and categories were one-hot encoded.",
        "12c": f"{algorithm} was tuned by {SEARCH_FOLD_COUNT}-fold grid search, which took the smoothest "
        "setting whose AUROC was within one standard error of the best.",
        "13": f"The outcomes were balanced with {balance}. Margins were then turned into risks by Platt "
        "scaling, with offsets for the levels of yes/no and categorical features, on held-out real rows at "
        "their real prevalence."
        + "".join(f" {note}" for note in training.notes if note.startswith(SUBSAMPLE_NOTE_PREFIX)),
        "16": "Both come from one cohort, by cross-validation. There was no external validation.",
        "22": "The model file holds all that gdm-explain needs, including the training women's values.",
        "27a": "A woman with a missing value, or with values outside the training cohort's, gets no risk.",
    }


def _get_validation_answers(summary: PerformanceSummary) -> dict[str, str]:
    outlier_count = summary.sample.flow.exclusions["with values outside the model's range"]
    return {
        "7": f"Outside the model's range, and so not scored: {format_count(outlier_count, 'row')}.",
        "11": "Rows with a missing value were left out, since the model gives them no risk.",
        "12g": f"Risks were computed by {summary.model_description}.",
        "13": "No row was reweighted or resampled to balance the outcomes.",
        "16": "See the table of characteristics. No more rows equal training rows than chance explains. "
        "The software cannot tell whether this cohort is external or a holdout.",
        "20c": "See the table of characteristics.",
    }
