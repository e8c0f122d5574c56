"""Running the code of one page of the manual, in the current folder."""

import re
import subprocess
import sys
from pathlib import Path


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def write_files(page):
    """Save the blocks that the page gives as files."""
    for name, code in blocks(page, r'python title="([\w.]+)"'):
        Path(name).write_text(code)


def run_page(page, prelude="", **options):
    write_files(page)
    python, shell = ("\n".join(blocks(page, language)) for language in ("python", "sh"))
    for command in ([sys.executable, "-c", python], ["bash", "-ec", f"{prelude}\n{shell}"]):
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
