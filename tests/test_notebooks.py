import ast
import json
import sys

import nbclient
import nbformat
import pytest

from tests.support import ROOT

# How many of our pages each notebook draws.
PAGES = {
    "1-components": 8,
    "2-growing-a-gan": 2,
    "3-a-slide": 1,
    "4-compiling-for-vertex": 0,
    "5-in-your-own-pipeline": 0,
}


def components(pages, _):
    assert "Poses:" in pages[1] and "AUROC" in pages[-2] and "painted_hole" in pages[-1]


def growing(pages, _):
    assert "Loss curves by stage" in pages[-1]


def slide(pages, _):
    assert "new.tiff" in pages[0] and "data:image" in pages[0]


def compiling(_, result):
    waits_for = ast.literal_eval(result)
    assert waits_for["DataPrep"] == [] and waits_for["Pusher"] == ["Evaluator", "Exporter"]


def own_pipeline(_, result):
    (good_score, good_is_flagged), (hole_score, _) = ast.literal_eval(result)
    assert hole_score > good_score and not good_is_flagged


# Each gets the pages that were drawn, and the last cell's result as text.
CHECKS = dict(zip(PAGES, (components, growing, slide, compiling, own_pipeline), strict=True))


def case(path):
    is_thorough = path.stem != "4-compiling-for-vertex"  # the others train. `test_components.py` draws their pages.
    return pytest.param(path, id=path.stem, marks=[pytest.mark.thorough] if is_thorough else [])


@pytest.mark.parametrize("path", list(map(case, sorted((ROOT / "notebooks").glob("*.ipynb")))))
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    kernel = tmp_path / "kernels/here"
    kernel.mkdir(parents=True)
    (kernel / "kernel.json").write_text(
        json.dumps({"argv": [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"], "display_name": "here"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="here", timeout=600)
    nbformat.write(notebook, tmp_path / path.name)  # to look at, in pytest's temporary folder
    shown = [
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    pages = [html for html in shown if html.startswith("<iframe srcdoc=")]  # TFDV draws frames of its own
    assert len(pages) == PAGES[path.stem]
    CHECKS[path.stem](pages, notebook.cells[-1].outputs[-1].get("data", {}).get("text/plain"))
