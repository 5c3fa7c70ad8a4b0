"""Rebuild the built-in demonstration model: `python -m gdm.builtin gdm/examples/demonstration.gdm`."""

import sys

from gdm.data.simulation import simulate_cohort
from gdm.model.model_file import MODEL_SIGNATURE, save_model
from gdm.training.trainer import train
from studystats.common.errors import InputError
from studystats.common.files import check_output
from studystats.common.progress import TerminalProgress

ROW_COUNT = 20_000
POPULATION = (
    "Simulated women aged 20 to 44 of any BMI, at a first antenatal visit "
    "(the published model's: BMI over 25)"
)
OUTCOME = "Simulated gestational diabetes, modelled on self-reports in NHANES 2007-2014"


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        check_output(sys.argv[1], force=True, signature=MODEL_SIGNATURE)
    except InputError as error:
        sys.exit(f"Error: {error}")
    training = train(
        simulate_cohort(ROW_COUNT),
        population=POPULATION,
        outcome_definition=OUTCOME,
        progress=TerminalProgress(),
    )
    save_model(training.model, sys.argv[1], private=False)
