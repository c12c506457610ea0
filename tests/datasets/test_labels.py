import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroav.datasets import Label, covered, format_labels, read_labels
from pyroav.errors import InputError

eighths = st.integers(0, 40).map(lambda count: count / 8)
label_lists = st.lists(
    st.builds(lambda a, b, text: Label(min(a, b), max(a, b), text), eighths, eighths, st.sampled_from(["", "é b", "7"]))
)


@given(labels=label_lists)
def test_formatted_labels_read_back(labels, tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.txt"
    path.write_text(format_labels(labels), encoding="utf-8")
    assert read_labels(path) == labels


def test_a_label_is_one_tab_separated_line_whatever_its_text():
    assert format_labels([Label(0.5, 1.25, "two\nlines")]) == "0.500000\t1.250000\ttwo lines\n"


def test_reads_what_audacity_and_windows_editors_write(tmp_path):
    path = tmp_path / "labels.txt"
    path.write_bytes(b"\xef\xbb\xbf0.5\t1\tset blue\r\n\\\t100.0\t4000.0\r\n\r\n2\t2\t\r\n")
    assert read_labels(path) == [(0.5, 1, "set blue"), (2, 2, "")]


@pytest.mark.parametrize("line", ["start\tend\ttext", "1.0", "2\t1\tbackwards", "nan\t1\tx", "0\tinf\tx"])
def test_a_bad_line_is_named(tmp_path, line):
    path = tmp_path / "labels.txt"
    path.write_text(f"0\t1\tfine\n\n{line}\n")
    with pytest.raises(InputError, match=r"labels\.txt, line 3"):
        read_labels(path)


@pytest.mark.parametrize(
    "content",
    [
        "0,500000\t61,250000\tset, blue\n",
        "0,5 61,25 set, blue",
        '0.5,61.25,"set, blue"',
        '"0,5","61,25","set, blue",,\n,,,,\n',
        "Anfang;Ende;Wort\n0,5;61,25;set, blue\n",
        "Take one\n\nStart (s)\tEnd (s)\tLabel\n0:00.5\t1:01.25\tset, blue\n",
        'word,startTime,endTime\n"set, blue",0.5,61.25\nword,startTime,endTime\n',
        "onset\tduration\ttrial_type\n0.5\t60.75\tset, blue\n",
        "id;start_ms;end_ms;text\n1;500;61250;set, blue\n",
        "start end text\n0.5 61.25 set, blue\n",
    ],
)
def test_reads_what_spreadsheets_and_other_tools_write(tmp_path, content):
    (path := tmp_path / "labels.txt").write_text(content)
    assert read_labels(path) == [(0.5, 61.25, "set, blue")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0,5,1,25,set", "line 1: commas cannot both"),
        ("0\t1\ta\n1,100\t1,250\tb", "line 2: 1,100 could be thousands"),
        ("start_frame,end_frame\n1,2", "line 1: times must be in seconds"),
        ("O.5\t1\ta\n1\t2\tb", "line 1: expected START END"),
        ("some notes\nand more", "line 1: expected START END"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, content, cause):
    (path := tmp_path / "labels.txt").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_labels(path)


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "binary.txt").write_bytes(b"\xff\xfe\x00")
    for name in ["binary.txt", "missing.txt"]:
        with pytest.raises(InputError, match=name):
            read_labels(tmp_path / name)


@given(label_lists)
def test_covered_agrees_with_a_loop(labels):
    times = np.arange(-2, 84) / 16
    assert covered(labels, times).tolist() == [any(start <= t < end for start, end, _ in labels) for t in times]
