import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")
# No test may reach the network; the download tests point this at their own server.
os.environ["CP4GEN_DATA_URL"] = "disabled:"


def folder_from(variable):
    """Real data is optional on a user's machine, and required in CI."""
    if os.environ.get(variable) and Path(os.environ[variable]).is_dir():
        return Path(os.environ[variable]).resolve()
    if os.environ.get("CI"):
        pytest.fail(f"{variable} must name the real data in CI")
    pytest.skip(f"set {variable} to run the tests on real data")


@pytest.fixture(scope="session")
def data_path():
    return folder_from("CP4GEN_DATA")


@pytest.fixture(scope="session")
def ensembles_path():
    return folder_from("CP4GEN_ENSEMBLES")


@pytest.fixture(scope="session")
def tables_path():
    return folder_from("CP4GEN_TABLES")


@pytest.fixture
def terminal(capsys, tmp_path, monkeypatch):
    """The `cp4gen` command, in an empty folder."""
    from helpers.terminal import Terminal

    monkeypatch.chdir(tmp_path)
    return Terminal(capsys)
