import subprocess
import sys

SCRIPT = """
import sys
from studystats.cli.stats import main

main([sys.argv[1], "--json"], standalone_mode=False)
assert not {"chardet", "unittest", "numpy.f2py.f2py2e"} & sys.modules.keys()

import numpy.random
from numpy.ma import masked_invalid

assert masked_invalid(numpy.random.default_rng(0).random(3)).count() == 3
"""


def test_an_analysis_skips_unused_modules_which_stay_importable(tmp_path):
    rows = (f"{index // 4},{index % 4},{index % 2},{index % 5}" for index in range(16))
    (tmp_path / "table.csv").write_text("\n".join(["reader,case,truth,rating", *rows]))
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "table.csv"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
