"""Full disks, signals and races end in a right result or one line, with nothing lost."""

import json
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import cp4gen
from helpers.samples import two_modes
from helpers.terminal import ROOT, script

pytestmark = pytest.mark.slow


def start(*words, cwd):
    command = [sys.executable, str(ROOT / "cli.py"), *map(str, words)]
    # A test runner in the background ignores Ctrl-C, and its children would inherit that.
    return subprocess.Popen(
        command,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def stop_once_there_is(pattern, folder, process, sent):
    while not any(folder.rglob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(sent)
    return process.communicate(timeout=120)[1]


@pytest.fixture
def folder(tmp_path):
    ensembles, observations = two_modes(40_000, members=5)
    np.savez(tmp_path / "past.npz", ensembles=ensembles, observations=observations)
    cp4gen.PCP().calibrate(ensembles, observations).predict(ensembles[:1]).volume()
    cp4gen.PCP().calibrate(ensembles, observations).save(tmp_path / "model.npz")
    np.savez(tmp_path / "later.npz", ensembles=-ensembles[:2000], observations=-observations[:2000])
    for name in ("old.json", "old.html"):
        (tmp_path / name).write_text("old")
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        "calibrate past.npz --method PCP -o old.json",
        "predict model.npz past.npz -o old.json",
        "evaluate model.npz later.npz --report old.html",
    ],
)
def test_a_full_disk_keeps_the_old_file(folder, words):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    done = script("cli.py", *words.split(), "--force", cwd=folder, preexec_fn=limit)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1] == f"error: cannot write {words[-8:]}: File too large"
    assert not any(folder.glob(".partial-*"))
    assert (folder / words[-8:]).read_text() == "old"


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_writing_keeps_the_old_file(folder, sent):
    process = start("predict", "model.npz", "past.npz", "-o", "old.json", "--force", cwd=folder)
    errors = stop_once_there_is(".partial-*", folder, process, sent)
    assert (folder / "old.json").read_text() == "old"
    if sent == signal.SIGINT:
        assert (process.returncode, errors.splitlines()[-1]) == (130, "interrupted")
        assert not any(folder.glob(".partial-*"))


def test_ctrl_c_in_training_is_one_line_and_leaves_no_result(tmp_path):
    process = start("run", "--dataset", "moon", "--n_epochs", 100_000, cwd=tmp_path)
    errors = stop_once_there_is("checkpoint*", tmp_path, process, signal.SIGINT)
    assert (process.returncode, errors.splitlines()[-1]) == (130, "interrupted")
    assert "Traceback" not in errors and not any((tmp_path / "output").iterdir())


def test_two_runs_on_one_output_folder(tmp_path):
    words = ("run", "--dataset", "lorenz63", "--CP_type", "PCP", "--json")
    first, second = (
        process.communicate()[0] for process in [start(*words, cwd=tmp_path) for _ in "12"]
    )
    assert json.loads(first) == json.loads(second)
    assert sorted(path.suffix for path in (tmp_path / "output").iterdir()) == [
        ".json",
        ".npz",
        ".png",
    ]


def test_kernels_work_with_nowhere_to_cache_them(tmp_path):
    (tmp_path / "__pycache__").touch()  # A file in the folder's place stops even root.
    (tmp_path / "kernels.py").write_text(
        "from cp4gen.core.compiled import kernel\nprint(kernel(lambda x: 2 * x)(21))"
    )
    homeless = {"HOME": str(tmp_path / "kernels.py"), "PYTHONPATH": str(ROOT)}
    done = script(tmp_path / "kernels.py", env=homeless)
    assert done.stdout == "42\n", done.stderr
