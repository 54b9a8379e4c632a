"""Downloads, against a server of our own on the loopback address."""

import hashlib
import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import miniatures
import pytest
from torchvision.datasets.imagenet import ARCHIVE_META

from finet import FinetError, Study
from finet.cli import main
from finet.datasets import download as module
from finet.datasets.catalog import CATALOG, CLASS_LISTS, read_dataset
from finet.datasets.download import _trusted, download, unpack
from finet.datasets.targets import imagenet_hierarchy

CONTENT = bytes(range(256)) * 100
MD5 = hashlib.md5(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if fault != "ignore range" else 0
        self.server.starts.append(start)
        self.server.paths.append(self.path)
        if isinstance(fault, int):
            return self.send_error(fault)
        body = self.server.content[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({"cut": body[:1000], "corrupt": body[::-1]}.get(fault, body))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.faults, server.starts, server.paths = CONTENT, [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in members.items():
            archive.add(path, name)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut", "cut"], [0, 1000, 2000]),
        ([503], [0, 0]),
        (["corrupt"], [0, 0]),
        (["cut", "ignore range"], [0, 0]),
        (["cut", 416], [0, 1000, 0]),
        (["cut"] * 12, list(range(0, 13_000, 1000))),
    ],
)
def test_a_download_recovers(server, tmp_path, faults, starts):
    server.faults = list(faults)
    download(f"{server.url}/file", tmp_path / "file", MD5, pause=0)
    assert (tmp_path / "file").read_bytes() == CONTENT and server.starts == starts


def test_a_later_command_carries_on(server, tmp_path):
    server.faults = ["cut"]
    with pytest.raises(FinetError, match=r"closed early.*again carries on from"):
        download(f"{server.url}/file", tmp_path / "file", MD5, tries=1)
    assert not (tmp_path / "file").exists()
    download(f"{server.url}/file", tmp_path / "file", MD5)
    assert server.starts == [0, 1000]


def test_a_refusal_is_tried_again_with_a_fresh_query(server, tmp_path):
    server.faults = [403, 403]
    download(f"{server.url}/file", tmp_path / "file", MD5, pause=0)
    assert len(set(server.paths)) == 3 and (tmp_path / "file").read_bytes() == CONTENT


@pytest.mark.parametrize("faults", [["cut", 404], [403] * 5, ["corrupt"] * 2])
def test_a_mirror_takes_over(server, tmp_path, faults):
    server.faults = list(faults)
    download(
        f"{server.url}/file", tmp_path / "file", MD5, pause=0, mirrors=[f"{server.url}/mirror"]
    )
    assert (server.paths[-1], server.starts[-1]) == ("/mirror", 1000 * ("cut" in faults))


def test_a_host_that_never_gets_further_is_given_up(server, tmp_path):
    server.faults = ["cut", *[503] * 99]
    with pytest.raises(FinetError, match="503"):
        download(f"{server.url}/file", tmp_path / "file", MD5, pause=0)
    assert len(server.paths) == 5


def test_certificates_are_there_where_the_system_has_none(monkeypatch):
    monkeypatch.setattr("ssl.SSLContext.load_default_certs", lambda *_: None)
    assert _trusted.__wrapped__().get_ca_certs()


def test_only_a_file_with_a_checksum_has_mirrors():
    mirrored = [item for entry in CATALOG.values() for item in entry.downloads if item.mirrors]
    assert mirrored and all(item.checksum for item in mirrored)


def test_a_dry_run_states_the_sizes(command, tmp_path):
    flags = ["--profile", "mini", "--methods", "Untrained", "-p", "setting", "main", "--seeds", 1]
    printed = command(
        "reproduce", *flags, "--data", tmp_path, "--out", tmp_path / "run", "--dry-run"
    )
    assert "To download: about 6.88 GB" in printed and "4,996 MB  food-101.tar.gz" in printed
    assert "needs 13.76 GB" in printed and not list(tmp_path.iterdir())


@pytest.fixture
def caltech(server, tmp_path, monkeypatch):
    """Caltech-101 as it is published: a tar.gz inside a zip."""
    miniatures.caltech101(tmp_path / "origin")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        inner = tarred(
            {"101_ObjectCategories": tmp_path / "origin/caltech101/101_ObjectCategories"}
        )
        archive.writestr("caltech-101/101_ObjectCategories.tar.gz", inner)
        archive.writestr("__MACOSX/caltech-101/._101_ObjectCategories.tar.gz", "junk")
    server.content = buffer.getvalue()
    item = replace(
        CATALOG["CA101"].downloads[0],
        url=f"{server.url}/caltech-101.zip",
        checksum=hashlib.md5(server.content).hexdigest(),
    )
    monkeypatch.setitem(CATALOG, "CA101", replace(CATALOG["CA101"], downloads=(item,)))
    return ["data", "fetch", "CA101", "--data", str(tmp_path / "data")]


def test_fetch_unpacks_and_does_not_download_twice(caltech, server, tmp_path):
    assert main(caltech) == main(caltech) == 0
    assert len(read_dataset("CA101", tmp_path / "data").train) == 60 and server.starts == [0]


def test_a_fetch_states_its_size_and_stops_at_once_without_room(
    caltech, server, command, monkeypatch
):
    monkeypatch.setattr(module, "free_space", lambda _: 10**8)
    printed = command(*caltech, status=2)
    assert (
        "137 MB  caltech-101.zip" in printed and "Free some space" in printed and not server.paths
    )


def test_a_dead_link_says_which_file_to_put_where(caltech, server, tmp_path, capsys):
    server.faults, place = [404], tmp_path / "data/downloads/caltech-101.zip"
    assert main(caltech) == 2 and f"put it at {place}" in capsys.readouterr().err
    place.write_bytes(server.content)
    assert main(caltech) == 0 and len(server.starts) == 1


def test_half_an_unpacked_dataset_is_not_used(caltech, tmp_path, monkeypatch):
    def interrupted(path, into):
        miniatures.class_folders(into / "101_ObjectCategories", ["ant"], 1, "jpg")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(module, "unpack", interrupted)
        assert main(caltech) == 130
    with pytest.raises(FinetError, match="partly unpacked"):
        read_dataset("CA101", tmp_path / "data")
    assert main(caltech) == 0 and len(read_dataset("CA101", tmp_path / "data").train) == 60


def test_reproduce_fetches_what_its_profile_lacks(caltech, server, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text('[settings.main]\nsource = "UCI"\ntargets = ["CA101"]')
    command = [
        "reproduce",
        "--profile",
        str(tmp_path / "mine.toml"),
        "--out",
        str(tmp_path / "run"),
    ]
    command += ["--data", str(tmp_path / "data"), "--methods", "Untrained"]
    monkeypatch.setattr(
        "finet.study.runner.run_notebooks", lambda parameters, *_: Study(**parameters).run()
    )
    assert (
        main(command) == 2 and main([*command, "--fetch", "--dry-run"]) == 0 and not server.starts
    )
    assert main([*command, "--fetch"]) == main([*command, "--fetch"]) == 0 and server.starts == [0]


def test_wordnet_is_fetched_where_it_is_not_installed(server, tmp_path, monkeypatch):
    miniatures.write(tmp_path / "nouns", ["00000020 05 n 01 carp 0 001 @ 00000010 n 0000 | a fish"])
    server.content = tarred({"dict/data.noun": tmp_path / "nouns"})
    item = replace(CLASS_LISTS["wordnet"], url=f"{server.url}/WNdb-3.0.tar.gz", checksum=None)
    monkeypatch.setitem(CLASS_LISTS, "wordnet", item)
    monkeypatch.setattr(module, "wordnet_file", lambda data: None)
    assert main(["data", "fetch", "wordnet", "--data", str(tmp_path)]) == 0
    assert imagenet_hierarchy(tmp_path).parents("n00000020") == ["n00000010"]


def test_ilsvrcs_checksums_are_those_that_torchvision_lists():
    ours = {item.name: item.checksum for item in CATALOG["ILSVRC"].downloads}
    assert ours == dict(ARCHIVE_META.values())


def test_the_three_ilsvrc_archives(tmp_path, capsys, monkeypatch):
    miniatures.ilsvrc(origin := tmp_path / "origin")
    root, data = origin / "ilsvrc2012", tmp_path / "data"
    (data / "downloads").mkdir(parents=True)
    (origin / "basic_levels.txt").rename(data / "basic_levels.txt")
    command = ["data", "fetch", "ILSVRC", "--data", str(data)]
    assert main(command) == 2 and "Put ILSVRC2012_img_train.tar at" in capsys.readouterr().err
    for folder in (root / "train").iterdir():
        (origin / f"{folder.name}.tar").write_bytes(
            tarred({path.name: path for path in folder.iterdir()})
        )
    for name, paths in [
        ("img_train.tar", origin.glob("*.tar")),
        ("img_val.tar", root.glob("val/*")),
        ("devkit_t12.tar.gz", root.glob("*devkit*")),
    ]:
        (data / f"downloads/ILSVRC2012_{name}").write_bytes(
            tarred({path.name: path for path in paths})
        )
    assert main(command) == 2 and "does not have the checksum" in capsys.readouterr().err
    unchecked = [replace(item, checksum=None) for item in CATALOG["ILSVRC"].downloads]
    monkeypatch.setitem(CATALOG, "ILSVRC", replace(CATALOG["ILSVRC"], downloads=unchecked))
    assert main(command) == 0
    assert read_dataset("ILSVRC", data).train.names == read_dataset("ILSVRC", origin).train.names


@pytest.mark.parametrize("link", [False, True])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, link):
    member = tarfile.TarInfo("link" if link else "../escaped")
    if link:
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        archive.addfile(member)
    with pytest.raises(FinetError, match="Cannot unpack"):
        unpack(tmp_path / "bad.tar", tmp_path / "inner")
    assert not (tmp_path / "escaped").exists() and not (tmp_path / "inner/link").exists()
