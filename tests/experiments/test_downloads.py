"""Downloads, against a server on loopback."""

import hashlib
import logging
import subprocess
import tempfile
import threading
import warnings
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from cp4gen.dataset import DATASETS, is_available, load_dataset
from cp4gen.experiments.datasets.checksums import CHECKSUMS
from cp4gen.experiments.datasets.downloads import MEPS_TERMS, data_folder, open_file
from helpers.terminal import ROOT

NAME = "Mengze/small.npy"
CONTENT = b"some numbers\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        self.server.on_request()
        if name not in self.server.files:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.files[name]) + self.server.withheld)
        self.end_headers()
        self.wfile.write(self.server.files[name])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.withheld = {NAME: CONTENT}, [], 0
        server.on_request = lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("CP4GEN_DATA_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            "cp4gen.experiments.datasets.downloads.user_cache", lambda: tmp_path / "cache"
        )
        monkeypatch.setitem(CHECKSUMS, NAME, hashlib.sha256(CONTENT).hexdigest())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def read(name, folder):
    with open_file(name, folder) as stream:
        return stream.read()


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_a_missing_file_is_fetched_once(server, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "cp4gen"):
        assert read(NAME, tmp_path / "new") == read(NAME, tmp_path / "new") == CONTENT
    assert server.requests == [NAME]
    assert files_under(tmp_path) == [f"new/{NAME}"]
    assert f"downloading {server.url}/{NAME}" in caplog.text


def test_a_real_dataset_arrives_whole(server, tmp_path, data_path):
    server.files = {f: (Path(data_path) / f).read_bytes() for f in DATASETS["precip_2"].files}
    assert not is_available("precip_2", tmp_path)
    assert len(load_dataset("precip_2", tmp_path).test) == 3249
    assert is_available("precip_2", tmp_path)


def test_every_file_has_a_checksum():
    assert {file for entry in DATASETS.values() for file in entry.files} == set(CHECKSUMS) - {NAME}


@pytest.mark.parametrize(
    ("files", "withheld", "cause"),
    [
        ({NAME: b"something else"}, 0, "failed its checksum"),
        ({NAME: CONTENT[:5]}, 8, "could not download"),
        ({}, 0, "HTTP status 404"),
    ],
)
def test_a_bad_download_leaves_nothing(server, tmp_path, files, withheld, cause):
    server.files, server.withheld = files, withheld
    with pytest.raises(OSError, match=cause):
        read(NAME, tmp_path)
    assert files_under(tmp_path) == []


def test_offline_the_error_names_the_url_and_the_place(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match="no connection") as caught:
        load_dataset("energy", tmp_path)
    assert f"{server.url}/energy_data.csv" in str(caught.value)
    assert str(tmp_path / "energy_data.csv") in str(caught.value)
    assert "\n" not in str(caught.value)


def test_meps_shows_its_terms_first_and_is_checked_by_blob_id(server, tmp_path, monkeypatch):
    name = "meps_19_reg.csv"
    blob = subprocess.check_output(["git", "hash-object", "--stdin"], input=CONTENT, cwd=tmp_path)
    server.files = {name: CONTENT}
    shown_before_request = []
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        server.on_request = lambda: shown_before_request.extend(shown)
        with pytest.raises(OSError, match="failed its checksum"):
            read(name, tmp_path)
        assert MEPS_TERMS in str(shown_before_request[0].message)
        monkeypatch.setitem(CHECKSUMS, name, blob.decode().strip())
        assert read(name, tmp_path) == CONTENT


@pytest.mark.parametrize("saved", ["before", "during the download"])
def test_a_users_own_file_is_kept(server, tmp_path, saved):
    own = tmp_path / NAME
    own.parent.mkdir()
    server.on_request = lambda: own.write_bytes(b"mine")
    if saved == "before":
        own.write_bytes(b"mine")
    with pytest.warns(UserWarning, match="differs from the paper's copy"):
        assert read(NAME, tmp_path) == b"mine"
    assert len(server.requests) == (saved != "before")


def test_a_read_only_folder_sends_downloads_to_the_cache(server, tmp_path, monkeypatch):
    make_folder = tempfile.TemporaryDirectory

    def refuse(prefix, dir):  # permission bits would not stop root
        if "shared" in dir.relative_to(tmp_path).parts:
            raise PermissionError
        return make_folder(prefix=prefix, dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryDirectory", refuse)
    assert read(NAME, tmp_path / "shared") == read(NAME, tmp_path / "shared") == CONTENT
    assert files_under(tmp_path) == [f"cache/{NAME}"]
    assert server.requests == [NAME]


def test_the_blog_archive_is_read_in_place(server, tmp_path, monkeypatch):
    name = "blogData_train.csv"
    monkeypatch.setitem(CHECKSUMS, name, CHECKSUMS[NAME])
    with zipfile.ZipFile(tmp_path / "BlogFeedback.zip", "w") as archive:
        archive.writestr(name, CONTENT)
    assert is_available("blog_data", tmp_path)
    assert read(name, tmp_path) == CONTENT
    assert (files_under(tmp_path), server.requests) == (["BlogFeedback.zip"], [])


def test_a_clone_of_the_authors_repository_serves(server, tmp_path):
    (tmp_path / "data" / NAME).parent.mkdir(parents=True)
    (tmp_path / "data" / NAME).write_bytes(CONTENT)
    assert (read(NAME, tmp_path), server.requests) == (CONTENT, [])


def test_the_order_in_which_the_folder_is_chosen(monkeypatch, tmp_path):
    monkeypatch.setenv("CP4GEN_DATA", "from_variable")
    assert data_folder("given") == Path("given")
    assert data_folder() == Path("from_variable")
    monkeypatch.delenv("CP4GEN_DATA")
    assert data_folder() == ROOT / "data"
    installed = tmp_path / "site-packages" / "cp4gen" / "experiments" / "datasets" / "downloads.py"
    monkeypatch.setattr("cp4gen.experiments.datasets.downloads.__file__", str(installed))
    assert data_folder() == tmp_path / "cache"
    with pytest.raises(NotADirectoryError, match="must be a folder"):
        data_folder(__file__)
