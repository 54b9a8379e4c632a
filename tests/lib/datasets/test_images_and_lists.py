"""Images and lists as people really have them."""

import csv
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import class_folders
from PIL import Image, ImageOps

from finet import FinetError
from finet.core.tables import read_sheet, write_sheet
from finet.datasets.images import read_image
from finet.datasets.lists import locate_parts, read_own

GREY = (np.arange(12 * 8).reshape(8, 12) * 2).astype(np.uint8)
CLEAN = "path,label\n007/000.png,007\nNA/000.png,NA\né/000.png,é\n"


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "PNG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("CMYK", "TIFF"),
        ("RGB", "BMP"),
        ("RGB", "WEBP"),
        ("I;16", "PNG"),
        ("I;16", "TIFF"),
        ("I", "TIFF"),
        ("F", "TIFF"),
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, mode, kind):
    deep = {
        "I;16": GREY.astype(np.uint16) * 257,
        "I": GREY.astype(np.int32) * 257,
        "F": GREY.astype(np.float32) / 255,
    }
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / "wrong.JPEG", kind, lossless=True)
    assert np.array_equal(read_image(tmp_path / "wrong.JPEG"), np.dstack([GREY] * 3))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "side.png", exif=exif)
    assert np.array_equal(np.asarray(read_image(tmp_path / "side.png"))[..., 0], GREY)


@pytest.mark.parametrize("side", [10_001, 60_000])
def test_an_enormous_image_is_refused_from_its_header(tmp_path, side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT"))
    with pytest.raises(FinetError, match=r"huge\.png: above the limit of 100,000,000"):
        read_image(tmp_path / "huge.png")


@pytest.fixture
def listed(tmp_path):
    class_folders(tmp_path, ["007", "NA", "é"], 1)

    def read(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        images = read_own(tmp_path / "list.csv").train
        return [
            (name, images.classes[label])
            for name, label in zip(images.names, images.labels, strict=True)
        ]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label", "PATH,Label"),
        "My images, 2024\n,\n" + CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n0", "\n./0"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN + CLEAN,
        CLEAN.replace(",NA", ",\u00a0NA\u200b\0"),
    ],
)
def test_a_saved_list_means_the_same(listed, text):
    assert listed(text) == [("007/000.png", "007"), ("NA/000.png", "NA"), ("é/000.png", "é")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("path,label\n", ""), "no header row"),
        (CLEAN.replace("path,label", "path,label,class"), "could both be 'label'"),
        (CLEAN.replace(",NA", ",N,A"), "line 3: more cells"),
        (CLEAN.replace(",NA", ',"NA'), "quote left open"),
        (CLEAN.replace(",NA", ","), "no label: NA/000.png"),
        (CLEAN + "NA/000.png,007\n", "line 5.*again"),
        (CLEAN + "gone.png,007\nlost.png,007\n", "2 listed images are missing.*gone.png, lost.png"),
        ("path,label\n", "lists no images"),
        pytest.param("x" * 200_000, "no header row", id="one long line"),
    ],
)
def test_an_unusable_list_names_the_cause(listed, text, message):
    with pytest.raises(FinetError, match=message):
        listed(text)


def test_another_encoding_is_refused_not_guessed(listed):
    with pytest.raises(FinetError, match="not UTF-8"):
        listed(CLEAN, "cp1252")


@given(
    st.lists(
        st.text(st.sampled_from("=+-@'\",; a0é犬"), min_size=1).map(str.strip).filter(bool),
        min_size=1,
    )
)
def test_our_own_csv_reads_back_and_holds_no_formula(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("sheet") / "names.csv"
    write_sheet(path, ["name", "other"], [[name, "x"] for name in names])
    assert [
        row["name"] for _, row in read_sheet(path, {"name": ["name"], "other": ["other"]})
    ] == names
    cells = csv.reader(path.read_text("utf-8-sig").splitlines())
    assert not any(row[0][0] in "=+-@" for row in cells)


def test_an_unseen_test_label_is_reported(tmp_path):
    class_folders(tmp_path / "train", "ab", 1)
    class_folders(tmp_path / "test", "abc", 1)
    with pytest.raises(FinetError, match="lacks: 'c'"):
        read_own(*locate_parts(tmp_path))


def test_a_lone_train_folder_holds_the_classes(tmp_path):
    class_folders(tmp_path / "train", "ab", 1)
    assert read_own(*locate_parts(tmp_path)).train.classes == ["a", "b"]


def test_a_name_that_no_list_can_hold_is_refused(tmp_path):
    (class_folders(tmp_path, ["a"], 1) / "a/caf\udce9.png").touch()
    with pytest.raises(FinetError, match="not UTF-8"):
        read_own(tmp_path)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(tmp_path, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY).convert("RGB").save(tmp_path / "image", kind, exif=exif)
    with Image.open(tmp_path / "image") as image:
        assert np.array_equal(read_image(tmp_path / "image"), ImageOps.exif_transpose(image))


def test_a_mistyped_exif_tag_does_not_spoil_an_image(tmp_path):
    tags = struct.pack(
        "<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72\0\0", 0
    )  # XResolution as text
    Image.fromarray(GREY).save(
        tmp_path / "odd.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags, dpi=(72, 72)
    )
    assert read_image(tmp_path / "odd.jpg").size == (8, 12)


def test_classes_called_train_and_test_are_classes(tmp_path):
    class_folders(tmp_path, ["bus", "test", "train"], 1)
    assert read_own(*locate_parts(tmp_path)).train.classes == ["bus", "test", "train"]


def test_real_folders_and_lists(photographs):
    data = photographs("scene15", "corel5k")
    for name, expected in [
        ("scene15", (15, 1500, 2974, "accuracy")),
        ("corel5k", (20, 3947, 443, "mAP")),
    ]:
        dataset = read_own(*locate_parts(data / name))
        assert (
            len(dataset.train.classes),
            len(dataset.train),
            len(dataset.test),
            dataset.metric,
        ) == expected
