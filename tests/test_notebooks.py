import ast
import functools
import re
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from cp4gen.dataset import load_dataset
from helpers.terminal import ROOT

NOTEBOOKS = ROOT / "notebooks"


def read(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def execute(name, folder, expression):
    """Run a notebook in `folder`, and return the value that `expression` has at its end."""
    notebook = read(name)
    notebook.cells.append(
        nbformat.v4.new_code_cell(f"import json; print(json.dumps({expression}))")
    )
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return ast.literal_eval(notebook.cells[-1].outputs[0].text)


@pytest.fixture
def mirror(data_path, monkeypatch):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=data_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("CP4GEN_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield
        server.shutdown()


@pytest.mark.slow
def test_from_scratch_downloads_its_data_and_arrives_at_table_3(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("CP4GEN_DATA", str(tmp_path / "empty"))
    table, whole_area = execute("cp4gen_from_scratch", tmp_path, "[table, whole_area]")
    assert table["PCP"] == pytest.approx([2960 / 3249, 5.8275, 30], abs=5e-5)
    assert table["CP4Gen, K = 1"] == pytest.approx([2964 / 3249, 5.4204, 1], abs=5e-5)
    assert whole_area["np.quantile"] == pytest.approx(5.8099, abs=5e-5)
    assert len(list((tmp_path / "empty" / "Mengze").iterdir())) == 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*differs from the paper's copy")
def test_prepared_fields_load_as_the_climate_datasets(tmp_path):
    field = np.array(execute("prepare_climate_data", tmp_path, "field.tolist()"))
    south, north = np.split(field, 2)
    quadrants = [np.hsplit(half, 2)[side] for side in (0, 1) for half in (north, south)]
    expected = {
        "precip_2": [north.mean(), south.mean()],
        "precip_2n": field[61, 148:150],
        "precip_3": field.reshape(3, -1).mean(axis=1)[::-1],
        "precip_4": [quadrant.mean() for quadrant in quadrants],
    }
    for name, first_member in expected.items():
        data = load_dataset(name, tmp_path / "output" / "simulated_climate")
        assert (len(data.calibration), len(data.test)) == (60, 40)
        np.testing.assert_allclose(data.test.ensembles[0, 0], first_member, rtol=1e-6)


@pytest.mark.parametrize("name", ["cp4gen_from_scratch", "prepare_climate_data"])
def test_notebooks_stand_alone_and_are_saved_with_their_pictures(name):
    cells = [cell for cell in read(name).cells if cell.cell_type == "code"]
    code = "\n".join(cell.source for cell in cells)
    imported = set(re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE))
    assert imported - sys.stdlib_module_names == {"numpy", "matplotlib"}
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output for output in outputs if output.get("name") == "stderr"]
