import gc
import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pooch
import pytest

from adapted_dbn.data import load_dataset
from adapted_dbn.data.datasets import benchmarks
from adapted_dbn.errors import InputError

# pooch leaves the socket of a failed download to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

ROWS = np.c_[np.random.default_rng(0).integers(5, size=(9, 784)) / 4, np.arange(9)]


def make_small_archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for member, rows in (("mnist_train.amat", ROWS[:6]), ("mnist_test.amat", ROWS[6:])):
            with archive.open(member, "w") as file:
                np.savetxt(file, rows)
    return content.getvalue()


ARCHIVE = make_small_archive()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fault = self.server.fault
        self.send_response(404 if fault == "absent" else 200)
        self.send_header("Content-Length", str(len(ARCHIVE)))
        self.end_headers()
        self.wfile.write(
            {"truncated": ARCHIVE[:1000], "altered": ARCHIVE[::-1]}.get(fault, ARCHIVE)
        )

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serve a nine-row mock of the original `mnist_neg` archive on the loopback interface."""
    monkeypatch.setattr(pooch.get_logger(), "disabled", True)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault = None
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mock_benchmark = benchmarks.CATALOGUE["mnist_neg"]._replace(
            sha1=hashlib.sha1(ARCHIVE).hexdigest(), sizes=(4, 2, 3)
        )
        monkeypatch.setitem(benchmarks.CATALOGUE, "mnist_neg", mock_benchmark)
        monkeypatch.setattr(benchmarks, "ARCHIVE_URL", f"http://127.0.0.1:{server.server_port}/")
        yield server
        server.shutdown()


def assert_dataset_loads(data_dir=None):
    dataset = load_dataset("mnist_neg", "original", data_dir)
    assert np.array_equal(dataset.train.x, 1 - ROWS[:4, :-1])
    assert (dataset.valid.y.tolist(), dataset.test.y.tolist()) == ([4, 5], [6, 7, 8])


def test_a_missing_archive_is_downloaded_once_with_a_progress_bar(server, capsys):
    assert_dataset_loads()
    assert_dataset_loads()
    assert server.requests == 1
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("truncated", "Connection broken"), ("altered", "wrong checksum"), ("absent", "404")],
)
def test_a_failed_download_reports_the_remedy_and_leaves_no_file(server, tmp_path, fault, cause):
    server.fault = fault
    with pytest.raises(InputError, match=cause) as error:
        assert_dataset_loads(tmp_path / "data")
    assert str(error.value).endswith(f"put it at {tmp_path / 'data' / 'mnist.zip'}")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    server.fault = None
    assert_dataset_loads()
    del error
    gc.collect()


def test_the_data_directory_takes_precedence_over_a_download(server, write, monkeypatch):
    monkeypatch.setenv("ADAPTED_DBN_DATA", str(write(ARCHIVE, "mnist.zip").parent))
    assert_dataset_loads()
    assert server.requests == 0


def test_a_truncated_local_archive_is_rejected(write):
    with pytest.raises(InputError, match=r"mnist\.zip has the wrong checksum.*truncated"):
        assert_dataset_loads(write(ARCHIVE[:-9], "mnist.zip").parent)


@pytest.mark.parametrize("kept_bytes", [0, 3, 5000])
def test_a_corrupt_cache_is_rebuilt(tmp_path, kept_bytes):
    assert_dataset_loads()
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        path.write_bytes(path.read_bytes()[:kept_bytes])
    assert_dataset_loads()


def test_an_unwritable_cache_error_names_the_environment_variable(write, monkeypatch):
    monkeypatch.setenv("ADAPTED_DBN_CACHE", str(write("a file, not a directory")))
    with pytest.raises(InputError, match="set ADAPTED_DBN_CACHE"):
        assert_dataset_loads()
