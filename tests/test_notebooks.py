import json
import sys

import nbclient
import nbformat
import pytest

from tests.support import ROOT

# How many pages each notebook must draw.
PAGES = {
    "1-components": 9,
    "2-growing-a-gan": 2,
    "3-a-slide": 1,
    "4-compiling-for-vertex": 0,
    "5-in-your-own-pipeline": 0,
}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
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
    assert sum("<iframe" in html for html in shown) >= PAGES[path.stem]
    assert notebook.cells[-1].outputs
