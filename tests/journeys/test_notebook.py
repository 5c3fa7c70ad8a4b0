"""The example notebook, executed in a Jupyter kernel."""

import csv
from pathlib import Path

import nbclient
import nbformat

NOTEBOOK = Path(__file__).parents[2] / "examples" / "model-to-study.ipynb"


def test_the_notebook_goes_from_a_frame_to_a_rehearsals_report(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs before committing."
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    # Importing shap warns of IProgress unless ipywidgets is installed.
    assert [
        item.text for item in outputs if item.get("name") == "stderr" and "IProgress" not in item.text
    ] == []
    displayed = [output.data for output in outputs if "data" in output]
    assert any("image/png" in data for data in displayed)
    (results,) = (data["text/html"] for data in displayed if data["text/plain"].startswith("<Results: "))
    assert "288 simulated trials" in results and "<td>different</td>" in results
    with (tmp_path / "sepsis-example" / "study" / "cases.csv").open(encoding="utf-8-sig") as stream:
        assert {"contribution:Admission", "example:Admission", "similar"} <= set(next(csv.reader(stream)))
    assert "sepsis" in (tmp_path / "sepsis-example" / "report.html").read_text(encoding="utf-8")
