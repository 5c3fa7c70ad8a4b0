import numpy as np
import pytest

from studystats.common.tables import write_table


@pytest.fixture
def write_trials(tmp_path):
    """Return a function that writes a response table. In a column's keyword, "_" stands for ":"."""

    def write_columns(trials, **columns):
        columns = {"participant": trials.participant, "case": trials.case} | columns
        cells = [np.broadcast_to(values, len(trials.case)).tolist() for values in columns.values()]
        write_table(
            tmp_path / "t.csv", [name.replace("_", ":") for name in columns], zip(*cells, strict=True)
        )
        return tmp_path / "t.csv"

    return write_columns
