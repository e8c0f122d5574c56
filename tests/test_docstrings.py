"""The examples in docstrings run."""

import doctest
import inspect
import re
from importlib import import_module

import pytest

import cp4gen
from helpers.terminal import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>>" in path.read_text()
]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("name", cp4gen.__all__)
def test_a_public_name_gives_its_parameters_and_an_example(name):
    thing = getattr(cp4gen, name)
    assert ">>>" in thing.__doc__
    parameters = set(inspect.signature(thing).parameters)
    assert parameters <= set(re.findall(r"\w+", thing.__doc__.partition("Parameters")[2]))
