import os
import socket
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Use an empty cache and no data directory, and fail on any host but the loopback address."""
    monkeypatch.setenv("ADAPTED_DBN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("ADAPTED_DBN_DATA", raising=False)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "own"))
    resolve = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)


@pytest.fixture(scope="session")
def published_directories(tmp_path_factory):
    if not (directory := os.environ.get("ADAPTED_DBN_DATA")):
        pytest.skip("set ADAPTED_DBN_DATA to a directory with mnist/*.gz and rectangles.zip")
    return Path(directory), tmp_path_factory.mktemp("built")


@pytest.fixture
def data_dir(published_directories, isolated, monkeypatch):
    """Return the real data directory. Tests share a cache, so each dataset is built once."""
    directory, cache = published_directories
    monkeypatch.setenv("ADAPTED_DBN_CACHE", str(cache))
    return directory


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="rows.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
