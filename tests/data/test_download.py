import hashlib
import threading
import time
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import hdcn
from hdcn.data import download
from hdcn.data.training_set import select_training_images
from hdcn.errors import DatasetError, HdcnError
from hdcn.recipes.loader import PAPER

CONTENTS = {f"{index}.png": bytes([index]) * 5000 for index in range(4)}
REMOTE_FILES = [
    download.RemoteFile("Set5", name, f"owner/repo/commit/{name}", len(content), hashlib.sha256(content).hexdigest())
    for name, content in CONTENTS.items()
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/owner/repo/commit/")
        self.server.request_counts[name] += 1
        if self.server.error_responses:
            status, retry_after = self.server.error_responses.pop(0)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Content-Length", "5000")
        self.end_headers()
        is_truncated = self.server.request_counts[name] <= self.server.truncation_counts[name]
        self.wfile.write(CONTENTS[name][: 2500 if is_truncated else None])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves CONTENTS on loopback.

    `truncation_counts[name]` is how many times that file is truncated, and `error_responses` has the status and the
    Retry-After header of the next responses.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.request_counts = Counter()
        server.truncation_counts = Counter()
        server.error_responses = []
        monkeypatch.setenv("HDCN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def delays(monkeypatch):
    """Records the delays between attempts instead of sleeping."""
    recorded = []
    monkeypatch.setattr(download, "_sleep_cancellably", recorded.append)
    return recorded


def read_images(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.png")}


def test_dataset_is_downloaded_once_despite_a_dropped_connection(server, monkeypatch, tmp_path):
    monkeypatch.setattr(download, "list_remote_files", lambda: REMOTE_FILES)
    monkeypatch.setenv("HDCN_CACHE", str(tmp_path))
    server.truncation_counts["1.png"] = 1
    for _ in range(2):
        assert read_images(download.resolve_dataset_directory("Set5")) == CONTENTS
    assert server.request_counts == {"0.png": 1, "1.png": 2, "2.png": 1, "3.png": 1}


def test_failed_download_keeps_the_complete_files_and_resumes(server, delays, tmp_path):
    server.truncation_counts["3.png"] = 3
    with pytest.raises(DatasetError) as raised:
        download.download_files(REMOTE_FILES, tmp_path)
    assert raised.value.value.endswith("/3.png")
    assert sorted(read_images(tmp_path)) == ["0.png", "1.png", "2.png"]
    (tmp_path / "0.png").write_bytes(bytes([9]) * 5000)
    download.download_files(REMOTE_FILES, tmp_path)
    assert read_images(tmp_path) == CONTENTS
    assert server.request_counts == {"0.png": 2, "1.png": 1, "2.png": 1, "3.png": 4}


def test_retries_back_off_exponentially_and_honor_retry_after(server, delays, tmp_path):
    server.error_responses = [(429, ""), (503, "soon"), (429, "30"), (429, ""), (429, formatdate(time.time() + 800))]
    download.download_files(REMOTE_FILES[:1], tmp_path)
    assert read_images(tmp_path) == {"0.png": CONTENTS["0.png"]}
    assert delays[:4] == [0, 1, 30, 4]
    assert 100 < delays[4] <= 800


@pytest.mark.parametrize(("response", "request_count"), [((429, ""), 10), ((429, "86400"), 1), ((404, ""), 1)])
def test_persistent_error_ends_the_download_with_its_status(server, delays, tmp_path, response, request_count):
    server.error_responses = [response] * 99
    with pytest.raises(DatasetError) as raised:
        download.download_files(REMOTE_FILES[:1], tmp_path)
    assert raised.value.__cause__.code == response[0]
    assert server.request_counts["0.png"] == request_count


def test_failure_cancels_the_retry_delays_of_other_threads(server, monkeypatch, tmp_path):
    def fail_first_file(url, file, fetch_file=download._fetch_file):
        if file != REMOTE_FILES[0]:
            return fetch_file(url, file)
        while not server.request_counts:
            time.sleep(0.01)
        raise KeyboardInterrupt

    server.error_responses = [(429, "60")]
    monkeypatch.setattr(download, "_fetch_file", fail_first_file)
    with pytest.raises(KeyboardInterrupt):
        download.download_files(REMOTE_FILES[:2], tmp_path)
    assert server.request_counts == {"1.png": 1}


def test_download_succeeds_after_status_429(server, tmp_path):
    server.error_responses = [(429, "1")] * 2
    statuses = []
    download.download_files(REMOTE_FILES, tmp_path, statuses.append)
    assert read_images(tmp_path) == CONTENTS
    assert statuses[-1].done == len(CONTENTS)


@pytest.mark.parametrize(
    ("name", "run_job"),
    [
        ("Set5", lambda progress: hdcn.bench(sets="Set5", progress=progress)),
        ("Set5", lambda progress: hdcn.score("results", "Set5", 2, progress=progress)),
        ("T91", lambda progress: select_training_images(PAPER, [], progress=progress)),
    ],
)
def test_each_job_reports_download_progress(server, monkeypatch, tmp_path, name, run_job):
    monkeypatch.setattr(download, "list_remote_files", lambda: [file._replace(dataset=name) for file in REMOTE_FILES])
    monkeypatch.setenv("HDCN_CACHE", str(tmp_path))
    monkeypatch.delenv("HDCN_DATASETS", raising=False)
    statuses = []
    with pytest.raises(HdcnError):  # the served files are not images
        run_job(statuses.append)
    assert (statuses[-1].task, statuses[-1].done) == (f"fetching {name}", len(CONTENTS))


def test_pinned_checksums_match_the_datasets(datasets):
    # The local copy of Urban100 has only Y channels.
    files = [file for file in download.list_remote_files() if file.dataset != "Urban100"]
    assert len(files) == 710
    for file in files:
        assert hashlib.sha256((datasets / file.dataset / file.file_name).read_bytes()).hexdigest() == file.sha256


def test_dataset_missing_from_hdcn_datasets_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("HDCN_DATASETS", str(tmp_path))
    with pytest.raises(DatasetError) as raised:
        download.resolve_dataset_directory("Set14")
    assert (raised.value.parameter, raised.value.value) == ("HDCN_DATASETS", tmp_path / "Set14")
