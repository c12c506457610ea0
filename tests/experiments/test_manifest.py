import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroav import InputError
from pyroav.experiments.benchmark.manifest import file_stem, read_manifest
from pyroav.experiments.benchmark.spreadsheets import format_csv

HEADER = "talker,video,interference,snr,enrolment\n"
PLAIN = HEADER + "Zoë,z/1.mp4,rain.wav,-2.5,z/0.mp4\nZoë,z/2.mp4,rain.wav,5,\n"


def read(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "m.csv").write_bytes(text.encode(encoding))
    return read_manifest(tmp_path / "m.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n").replace("/", "\\"),
        "sep=;\n" + PLAIN.replace(",", ";").replace("2.5", "2,5"),
        "Test set, May\n\n" + PLAIN.replace(",", "\t").replace("-2.5", "\N{MINUS SIGN}2.5 dB"),
        PLAIN.replace("\n", ",,\n") + ",,,,,,\n# the end\n",
        PLAIN.replace(HEADER, '"Speaker", Clean video ,Noise,SNR (dB),Enrollment\n'),
        PLAIN + HEADER,
    ],
)
def test_a_manifest_reads_alike_however_it_was_saved(tmp_path, text):
    assert [(row.name, row.snr, row.video, row.enrolment) for row in read(tmp_path, text)] == [
        ("Zoë_1_rain_-2.5dB", -2.5, tmp_path / "z/1.mp4", tmp_path / "z/0.mp4"),
        ("Zoë_2_rain_+5dB", 5, tmp_path / "z/2.mp4", tmp_path / "z/0.mp4"),
    ]


def test_another_encoding_must_be_named(tmp_path):
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path, PLAIN, "cp1252")
    assert read_manifest(tmp_path / "m.csv", "cp1252")[0].talker == "Zoë"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header"),
        (HEADER, "no rows"),
        (PLAIN.replace("-2.5", "loud"), "line 2: the snr"),
        (PLAIN.replace("-2.5", "nan"), "line 2: the snr"),
        (PLAIN.replace("-2.5", "-2,5"), "line 2: has more cells"),
        (PLAIN.replace("z/0", '"z/0'), "stray quote"),
        (PLAIN.replace("enrolment", "enrolmnet"), "did you mean 'enrolment'"),
        (PLAIN.replace("talker", "video"), "2 columns for 'video'"),
        (PLAIN + ",z/3.mp4,rain.wav,0\n", "line 4: has no talker"),
        (PLAIN + "zoë,z/3.mp4,rain.wav,0\n", "line 4: the talker 'zoë' is spelled 'Zoë'"),
        (PLAIN + "Zoë,z/3.mp4,,0\n", "line 4: has no interference"),
        (PLAIN + "Zoë,y/2.mp4,RAIN.wav,5\n", "line 4: would be saved as .* line 3"),
        (PLAIN + "Zoë,z/3.mp4,rain.wav,5,z/9.mp4\n", "line 3: has no enrolment"),
        ("mixture,reference,interference\na,b,c\n", "give one"),
    ],
)
def test_an_ambiguous_manifest_is_refused_by_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_ready_mixtures_keep_their_names_unless_talkers_share_one():
    files = [("a", "a/x.wav"), ("b", "b/x.wav"), ("b", "b/y.wav")]
    rows = read_manifest({"talker": talker, "mixture": path, "reference": "r.wav"} for talker, path in files)
    assert [row.name for row in rows] == ["a_x", "b_x", "y"]


@given(st.text("./\\: a-é", min_size=1, max_size=300))
def test_any_name_is_one_visible_file(name):
    stem = file_stem(name)
    assert Path(stem).name == stem and not stem.startswith((".", "-")) and len(stem.encode()) <= 200


def test_no_text_becomes_a_formula():
    cells = next(csv.reader(io.StringIO(format_csv([["x", "=1+1", "@a", "-a", " +a", "-5", -2.5]]))))
    assert cells[1:] == ["'=1+1", "'@a", "'-a", "' +a", "-5", "-2.5"]
