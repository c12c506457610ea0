"""What every command does about outputs, times, wildcards and being stopped."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import pyroav as pav
from pyroav.cli import app, with_wildcards_expanded

# Each input is unusable, so a command that began its work would complain of that instead.
TAKEN = [
    ("fit text.mp4 -o old.safetensors", "old.safetensors"),
    ("fit text.mp4 -o m.safetensors --preview old.png", "old.png"),
    ("enhance -o old.mp4 text.mp4", "old.mp4"),
    ("enhance text.mp4 -o v.wav --removed old.wav", "old.wav"),
    ("separate text.mp4 --format wav -o .", "background.wav"),
    ("detect text.mp4 -o old.txt", "old.txt"),
    ("track text.mp4 -o old.csv", "old.csv"),
    ("sync text.mp4 --plot old.png", "old.png"),
    ("locate text.mp4 -o who.csv --video old.mp4", "old.mp4"),
    ("animate text.mp4 -o old.mp4", "old.mp4"),
    ("predict-spectra text.mp4 -o old.npz", "old.npz"),
    ("fill text.mp4 --stream audio -o old.npz", "old.npz"),
    ("compare text.mp4 -o .", "report.html"),
    ("evaluate text.mp4 --interference noise.wav -o .", "evaluation.png"),
    ("vowels --train text.mp4 -o .", "results.json"),
    ("demo -o .", "talker.safetensors"),
]


@pytest.mark.parametrize(("line", "name"), TAKEN)
def test_an_existing_output_is_refused_before_the_work(pyroav, capsys, line, name):
    Path(name).write_text("mine")
    assert pyroav(line) == 1
    assert capsys.readouterr().err == f"pyroav: {name}: is there already; --overwrite replaces it\n"
    assert Path(name).read_text() == "mine"
    if not line.startswith("demo"):
        assert pyroav(f"{line} --overwrite") == 1
        assert "is there already" not in capsys.readouterr().err


def test_every_command_that_writes_is_tried_above():
    assert set(get_command(app).commands) - {line.split()[0] for line, _ in TAKEN} == {"check", "benchmark"}


def test_overwrite_replaces_an_output_once_and_never_an_input(pyroav):
    line = "enhance noisy.mkv -m paper.safetensors --start 0:01 --end 0:00:02,5"
    assert pyroav(f"{line} -o silent.wav --overwrite") == 0
    assert pav.load("silent.wav").duration == 1.5
    assert pyroav(f"{line} -o silent.wav") == pyroav(f"{line} -o noisy.mkv --overwrite") == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("enhance noisy.mkv -o -", "pipes"),
        ("enhance noisy.mkv -o --fast", "not '--fast'"),
        ("enhance noisy.mkv --output=", "needs a value"),
        ("enhance noisy.mkv -o v.wav --cache --fast", "--cache"),
        ("demo -o-", "pipes"),
        ("vowels -o --overwrite", "needs a value"),
        ("benchmark text.mp4 -o --pesq", "needs a value"),
        ("enhance noisy.mkv -o v.wav --start 1:75", "not a time"),
        ("enhance noisy.mkv -o v.wav --end 1,500", "1.500 or 1500"),
    ],
)
def test_a_slip_in_an_option_makes_nothing(pyroav, capsys, line, cause):
    before = set(Path().iterdir())
    assert pyroav(line) == 2
    assert cause in capsys.readouterr().err and set(Path().iterdir()) == before


def test_wildcards_are_expanded_and_brackets_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b1.mp4", "a.mp4", "b[1].mp4"):
        Path(name).touch()
    words = ["*.mp4", "b[1].mp4", "b[1].*", "*.mov", "%PATH%"]
    assert with_wildcards_expanded(words) == ["a.mp4", "b1.mp4", *["b[1].mp4"] * 3, "*.mov", "%PATH%"]


HANG_UP_WHILE_WRITING = """
import signal, sys
from pathlib import Path
from pyroav import cli

def write(arguments):
    Path("partial").touch()
    try:
        signal.raise_signal(signal.SIGHUP)
    finally:
        signal.raise_signal(signal.SIGHUP)
        Path("partial").unlink()

signal.signal(signal.SIGHUP, getattr(signal, sys.argv[1]))
cli.run = write
cli.main()
"""


@pytest.mark.skipif(os.name != "posix", reason="there is no SIGHUP")
@pytest.mark.parametrize("inherited", ["SIG_DFL", "SIG_IGN"])
def test_closing_the_terminal_unwinds_unless_under_nohup(tmp_path, inherited):
    done = subprocess.run([sys.executable, "-c", HANG_UP_WHILE_WRITING, inherited], cwd=tmp_path)
    assert done.returncode == (128 + signal.SIGHUP if inherited == "SIG_DFL" else 0)
    assert not list(tmp_path.iterdir())
