import shutil
import subprocess

import pytest

from studystats.common.reports.elements import ReportTable
from studystats.common.reports.latex import to_latex

LABELS = [
    "\\input{x} & 50% $a_b^c$ #1 ~",
    "[1em] *x* -- !`",
    "≥ 5 β Müller",
    "a\r\n\r\nb\x1b^^M",
    "long_" * 14,
]
TABLE = ReportTable(
    "Title",
    ["Label", "Other label", "Third label", "Mean"],
    [[label, label, label, -0.25] for label in LABELS * 12],
    "A 95% note.",
)


def test_special_characters_are_escaped_and_every_row_is_kept():
    text = to_latex(TABLE)
    assert r"{[}1em] {*}x{*} -{}- !\textasciigrave{} &" in text and r"$\geq$ 5 $\beta$ Müller" in text
    assert text.count("$-$0.250") == 60 and text.count(r"\caption") == 1 < text.count(r"\begin{table}")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_wide_and_long_table_compiles_and_fits_the_page(tmp_path):
    preamble = r"\documentclass{article}\usepackage{array,booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{to_latex(TABLE)}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "t.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and b"Overfull" not in result.stdout and b"too large" not in result.stdout
