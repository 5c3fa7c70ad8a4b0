import numpy as np
import pytest

from studystats import Assumptions, export_study, pilot_assumptions, read_responses, simulate_study
from studystats.common.errors import InputError
from studystats.common.tables import read_table, write_table
from studystats.planning.simulation import allocate_trials, simulate_outcomes


@pytest.mark.parametrize("baseline", [None, 0.4])
def test_a_large_pilot_recovers_the_simulated_assumptions(baseline, tmp_path):
    trials, path = allocate_trials(200, 60), tmp_path / "pilot.csv"
    expected = Assumptions(0.1, 0.2, baseline, 0.3, 0.1, 0.1, 0.05)
    values = simulate_outcomes(trials, expected, 1, np.random.default_rng(0))[0]
    rows = zip(*(column.tolist() for column in (*trials, values)), strict=True)
    write_table(path, ["participant", "case", "condition", "final"], rows)
    actual = pilot_assumptions(read_responses(path), 0.1)
    assert actual.shares == pytest.approx(expected.shares, abs=0.05)
    assert (actual.baseline or actual.sd) == pytest.approx(expected.baseline or expected.sd, rel=0.12)


def test_a_rehearsal_is_refused_in_every_form(make_study_directory, tmp_path):
    study_directory = simulate_study(make_study_directory(), tmp_path / "simulated", participants=3)
    export = export_study(study_directory)
    table = read_table(export.responses)
    # Release 0.1.0 wrote no column `simulated`, which is the last.
    write_table(tmp_path / "old.csv", table.columns[:-1], zip(*table.cells[:-1], strict=True))
    (tmp_path / "renamed.csv").write_bytes(export.responses.read_bytes().replace(b"simulated-", b"P"))
    for source in (study_directory, export.responses, tmp_path / "old.csv", tmp_path / "renamed.csv"):
        with pytest.raises(InputError, match="is a rehearsal"):
            pilot_assumptions(source, 0.1)
