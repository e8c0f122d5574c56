"""Running the commands as a user would, in this process or in a new one."""

import json
import subprocess
import sys
from pathlib import Path

from cp4gen import cli

ROOT = Path(__file__).resolve().parents[2]


def script(name, *words, **options):
    command = [sys.executable, str(ROOT / name), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


class Terminal:
    """Runs `cp4gen ...` and keeps what it printed."""

    def __init__(self, capsys):
        self.capsys = capsys

    def status(self, *words):
        try:
            status = cli.main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        self.out, self.err = self.capsys.readouterr()
        return status

    def __call__(self, *words):
        assert self.status(*words) == 0, self.err
        return self.out

    def json(self, *words):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self(*words, "--json"), parse_constant=refuse)

    def error(self, *words):
        assert self.status(*words) == 2
        assert not self.out and "Traceback" not in self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return line
