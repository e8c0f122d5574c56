"""Builds the package from the top-level modules themselves, and not from the links to them.

A ZIP, or a clone on Windows, has a line of text in place of each link in src/cp4gen.
"""

import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_EDITABLE = """\
import importlib.util
import sys

spec = importlib.util.spec_from_file_location("cp4gen", {path!a})
sys.modules["cp4gen"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["cp4gen"])
"""


class TopLevelModules(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if version == "editable":  # One module that runs the checkout's, so that edits show.
            self.folder = tempfile.TemporaryDirectory()
            stub = Path(self.folder.name, "cp4gen.py")
            stub.write_text(_EDITABLE.format(path=str(root / "cp4gen.py")))
            build_data["force_include_editable"][str(stub)] = stub.name
            return
        for link in root.glob("src/cp4gen/*.py"):
            module = "cp4gen.py" if link.name == "__init__.py" else link.name
            build_data["force_include"][module] = f"cp4gen/{link.name}"
