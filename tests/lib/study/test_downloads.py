"""`mini --fetch`, from nothing to its report, against a host that refuses, drops and redirects."""

import hashlib
import shutil
import threading
import zipfile
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from finet import Results
from finet.datasets.catalog import CATALOG
from finet.datasets.download import download

SHORTER = """
base = "mini"
only = ["main"]
[datasets.TINY20]
train_per_class = 30
test_per_class = 2
[datasets.CA101]
classes = 10
[datasets.CUB]
classes = 5
[datasets.FLO]
classes = 5
[datasets.FOOD]
classes = 3
[settings.main]
methods = ["SpeNet", "Ensemble", "SpeFiNet BUCBAM-SS"]
seeds = 1
recipe = { steps = 30, batch_size = 32 }
split = { n_clusters = 4, min_size = 3 }
"""


class Unreliable(BaseHTTPRequestHandler):
    """Redirects to a signed address, which has expired unless the query is fresh. It then sends an
    eighth of the file, and hangs up.
    """

    def do_GET(self):
        _, place, name = urlsplit(self.path).path.split("/")
        query = urlsplit(self.path).query
        if place == "dead" or query == "expired":
            self.server.seen["refusals"] += 1
            return self.send_error(404 if place == "dead" else 403)
        if place == "records":
            self.server.seen["redirects"] += 1
            self.send_response(302)
            self.send_header("Location", f"/signed/{name}?{'valid' if query else 'expired'}")
            return self.end_headers()
        content = (self.server.folder / name).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.server.seen["parts"] += 1
        self.wfile.write(content[start : start + len(content) // 8 + 1])

    def log_message(self, *_):
        pass


def publish(item, root, folder):
    """Write into `folder` a file that puts in place what `item` does."""
    file = folder / item.name
    if file.suffix == ".mat":
        return shutil.copy(root / item.name, file)
    inside = root.name if item.into == ".." else item.provides
    base = (root / item.into).resolve()
    if file.suffix != ".zip":
        return shutil.move(shutil.make_archive(file, "gztar", base, inside), file)
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for path in (base / inside).rglob("*"):
            archive.write(path, path.relative_to(base))


@pytest.mark.slow
def test_a_shortened_mini_fetches_its_data_and_reports(photographs, tmp_path, monkeypatch, command):
    entries = {name: CATALOG[name] for name in ("TINY", "CA101", "FLO", "CUB", "FOOD")}
    data = photographs(*(entry.folder for entry in entries.values()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("finet.datasets.download.download", partial(download, pause=0))
    (tmp_path / "shorter.toml").write_text(SHORTER)
    with HTTPServer(("127.0.0.1", 0), Unreliable) as server:
        server.folder, server.seen = tmp_path, Counter()
        host = f"http://127.0.0.1:{server.server_port}"
        for name, entry in entries.items():
            items = []
            for item in entry.downloads:
                publish(item, data / entry.folder, tmp_path)
                checksum = hashlib.md5((tmp_path / item.name).read_bytes()).hexdigest()
                dead, alive = (f"{host}/{place}/{item.name}" for place in ("dead", "records"))
                items.append(
                    replace(item, url=dead, mirrors=(alive,), checksum=checksum, megabytes=1)
                )
            monkeypatch.setitem(CATALOG, name, replace(entry, downloads=tuple(items)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--profile", tmp_path / "shorter.toml", "--data", tmp_path / "data", "--fetch"]
        command("reproduce", *flags, "--out", tmp_path / "run")
        server.shutdown()
    assert server.seen["parts"] == 7 * 8 and server.seen["refusals"] == 7 * 2
    assert set(Results.load(tmp_path / "run").scores.target) == {"CA101", "FLO", "CUB", "FOOD"}
    assert (tmp_path / "run/report.html").exists()
