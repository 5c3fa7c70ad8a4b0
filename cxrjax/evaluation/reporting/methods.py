"""What a training or a validation answers of TRIPOD+AI's items."""

from importlib import metadata

from cxrjax.evaluation.reporting.sample import check_development_sizes, check_validation_sizes, get_flow
from cxrjax.evaluation.results import Evaluation, RunMetrics, ScoringResult
from studystats.common.errors import format_count
from studystats.common.reports.elements import Estimate
from studystats.common.reports.sample import describe_sample_size
from studystats.inference.discrimination import RESAMPLE_COUNT


def describe_model(results: ScoringResult) -> str:
    """Return the model that `results` scores, as a noun phrase."""
    model = results["model"]
    network = f"{model['backbone']} at {model['image_size']} pixels"
    training = f", trained on {model['data']}" if model["data"] else ""
    return f"the model {model['checksum'][:12]} ({network}{training})"


def describe_outliers(results: ScoringResult) -> str:
    """Return the sentence that counts the out-of-distribution images in `results`."""
    refused_count, scored_count = (results["out_of_distribution"][key] for key in ("refused", "scored"))
    return (
        f"Out of distribution: {refused_count + scored_count:,} of the "
        f"{format_count(results['images'] + refused_count, 'readable image')}"
        + f", of which {refused_count:,} got no answer and {scored_count:,} were scored"
        * bool(refused_count + scored_count)
        + "."
    )


def get_training_answers(results: RunMetrics) -> dict[str, str]:
    """Return what the training `results` says of TRIPOD+AI's items, by number."""
    recipe, fold_count = results["recipe"], len(results["folds"])
    answers = _get_common_answers(results, results["data"])
    if checks := check_development_sizes(results):
        verdict = describe_sample_size(checks, is_development=True)
        answers["10"] = f"{answers.get('10', '')} {verdict} That covers only the diagnosis head.".strip()
    layers = "All layers" if recipe["train_from"] == "stem" else f"The layers from {recipe['train_from']} on"
    start = f", starting from {results['initial_weights']}" if "initial_weights" in results else ""
    division = f"{fold_count}-fold cross-validation" if fold_count > 1 else "one held-out split"
    return answers | {
        "11": "An image without a label was left out of that label's loss and scores.",
        "12a": f"Performance was measured by {division} of patients (seed {results['seed']}). Validation "
        "patients were taken from each training fold.",
        "12b": f"Images were converted to greyscale, resized to {results['image_size']} pixels a side, and "
        "stretched to full contrast"
        + ", and were randomly zoomed, shifted and flipped in training" * bool(recipe["augment"])
        + ".",
        "12c": _describe_architecture(results)
        + f". {layers} were trained for {'up to ' * bool(recipe['patience'])}{recipe['epochs']} epoch"
        f"{'s' * (recipe['epochs'] != 1)} in batches of {recipe['batch_size']}{start}, by the recipe "
        f"{recipe['name']} with beta {results['beta']:g}."
        + " A black box, and sequential and independent bottlenecks (Koh et al., 2020), were trained on the "
        "same folds, and compared with it by a paired bootstrap over patients with Holm's correction."
        * ("comparisons" in results),
        "13": (
            f"Each diagnosis was weighted by its inverse frequency to the power {recipe['class_balance']}. "
            if recipe["class_balance"] and results["classes"]
            else "Classes were not rebalanced in training. "
        )
        + "The findings were then calibrated by Platt scaling on the validation patients.",
        "16": "Both come from one data set, divided by patient. There was no external validation.",
        "21": answers["21"] + " The table of folds counts the images of each split.",
        "22": "The run's model.safetensors holds the weights, and run.json every hyperparameter.",
        "27a": "An unreadable image, or one unlike a frontal chest film, gets no answer. Others that are "
        "unlike the training images get a warning.",
    }


def get_validation_answers(results: ScoringResult, data_name: str) -> dict[str, str]:
    """Return what the validation `results`, on the data called `data_name`, says of the items, by number."""
    answers = _get_common_answers(results, data_name) | {
        "7": describe_outliers(results),
        "11": "An image without a label was left out of that label's scores.",
        "12g": f"Probabilities were computed by {describe_model(results)}.",
        "13": "No image was reweighted or resampled to balance the labels.",
        "16": "Patients that the model was trained on were left out.",
    }
    return answers | ({"20c": "See the table of characteristics."} if results["model"]["counts"] else {})


def _describe_architecture(results: RunMetrics) -> str:
    if results.get("black_box"):
        return f"A network on {results['backbone']} predicted the diagnosis from the image, with no findings"
    return (
        f"A concept bottleneck model on {results['backbone']} predicted "
        f"{format_count(len(results['findings']), 'finding')} from the image"
        + ", and the diagnosis from those alone"
        * bool(results["classes"])
    )


def _get_common_answers(results: Evaluation, data_name: str) -> dict[str, str]:
    attributes, names = ", ".join(results.get("groups", {})), [*results["classes"], *results["findings"]]
    auroc = Estimate(results["finding_auroc"], results["ci"]["finding_auroc"])
    decision = results.get("decision", "The diagnosis is the likeliest class.")
    answers = {
        "5a": f"The data set was {data_name}."
        + " The model or the images were simulated." * results["simulated"],
        "8a": f"The outcomes were the data set's labels: {', '.join(names)}.",
        "9b": "The only predictor was the radiograph.",
        "12e": "We measured discrimination by the AUROC, and calibration by its expected error and plot"
        + ", slope and intercept; clinical use was measured by net benefit" * ("risks" in results)
        + f". The 95% intervals allow for each patient's several images; those of the overall AUROCs and "
        f"accuracies are percentiles of {RESAMPLE_COUNT:,} resamples of patients. They do not include the "
        "variation that training again would bring.",
        "15": "The outputs are probabilities." + f" {decision}" * bool(results["classes"]),
        "18f": f"This report was made with cxrjax {metadata.version('cxrjax')}.",
        "20b": "See the tables of characteristics and of missing values.",
        "21": f"{format_count(results['images'], 'image')} of {format_count(results['patients'], 'patient')} "
        "were scored. The table of characteristics counts each label's cases.",
        "23a": f"The findings' mean AUROC was {auroc}. See the tables of diagnoses and findings"
        + ", and by group." * bool(attributes)
        + ". No subgroup is reported." * (not attributes),
    }
    if attributes:
        answers["14"] = f"Results are given by {attributes}. No adjustment was made for fairness."
    if flow := get_flow(results):
        answers["20a"] = flow.format_sentence()
    if checks := check_validation_sizes(results):
        answers["10"] = describe_sample_size(checks, is_development=False)
    return answers
