import inspect
import re

from cp4gen.experiments.datasets import downloads
from helpers.terminal import ROOT


def test_a_clone_is_to_be_checked_out_at_the_commit_that_is_downloaded():
    (commit,) = re.findall(r"\b[0-9a-f]{40}\b", inspect.getsource(downloads))
    assert f"git checkout {commit}" in (ROOT / "data" / "README.md").read_text()
