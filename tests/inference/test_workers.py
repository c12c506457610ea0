"""Workers are real processes on the loopback address. Most are forked, to spare each the import of torch."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from toys import toy

import pyroav as pav
from pyroav import cli
from pyroav.enhancer import enrolment
from pyroav.inference.workers import joined
from pyroav.tasks.checkpoints import Checkpoint

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
AUDIO_MODEL = "import pyroav as pav\ndef build():\n    return pav.Coupled(pav.Markov(4), audio=pav.Speech())\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def start(work, count=2):
    """Run `work()` in each process. The store is this process's, as it is torchrun's."""
    port = free_port()
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": str(count)}

    def as_worker(rank):
        os.environ.update(shared, RANK=str(rank), TORCHELASTIC_USE_AGENT_STORE="True")
        sys.exit(work())

    processes = [multiprocessing.get_context("fork").Process(target=as_worker, args=[rank]) for rank in range(count)]
    for process in processes:
        process.start()
    return processes, torch.distributed.TCPStore("127.0.0.1", int(port), is_master=True, wait_for_workers=False)


def finish(processes, store):
    for process in processes:
        process.join(60)
        process.kill()
    return [process.exitcode for process in processes]


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.005)


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("takes")
    for number in range(3):
        pav.SyntheticTalker().speak(1, seed=number).save(folder / f"{number}.mkv")
    (folder / "model.py").write_text(AUDIO_MODEL)
    return folder


def command(takes, output, *more):
    return ["fit", *map(str, [takes, "-o", output, "--mouth", "whole", *more])]


def assert_same(path, other, tolerance):
    torch.testing.assert_close(*(pav.load_model(one).state_dict() for one in (path, other)), rtol=0, atol=tolerance)


@pytest.mark.parametrize("lengths", [(20, 9, 14), (200, 9, 40)], ids=["whole", "in chunks"])
def test_two_workers_fit_the_model_of_one_process_and_resume(lengths, cramped, tmp_path):
    clips = [toy(seed=1).simulate(length, length) for length in lengths]
    del clips[0]["video"]  # all of the first worker's share
    options = {"passes": 5, "tolerance": 0, "initialise": True}

    class Once(Checkpoint):
        def is_due(self):
            return not self.path.exists()

    def work():
        with joined() as workers:
            for run in ("straight", "resumed"):
                own, checkpoint = workers.share(clips), Once(tmp_path / "fit.checkpoint")
                fit = pav.fit(toy(state=pav.Markov), own, workers=workers, checkpoint=checkpoint, **options)
                torch.save(
                    [fit.model.state_dict(), fit.history[0].seconds, str(fit)], tmp_path / f"{run}{workers.rank}"
                )

    assert finish(*start(work)) == [0, 0]
    alone = pav.fit(toy(state=pav.Markov), clips, **options)
    straight, other, resumed = (torch.load(tmp_path / name) for name in ("straight0", "straight1", "resumed1"))
    torch.testing.assert_close(straight[0], alone.model.state_dict(), rtol=0, atol=1e-9)
    torch.testing.assert_close((other[0], resumed[0]), (straight[0], straight[0]), rtol=0, atol=0)
    assert resumed[1] == straight[1]  # its first pass was not run again
    assert other[2].splitlines()[1] == str(alone).splitlines()[1]


def test_torchrun_fits_the_model_of_one_process(takes, tmp_path):
    model = ["-m", takes / "model.py", "--passes", 3]
    launch = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", free_port(), "-m", "pyroav"]
    arguments = [sys.executable, "-m", "torch.distributed.run", *launch]
    arguments += command(takes, tmp_path / "two.safetensors", *model)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    printed = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True, timeout=120).stdout
    assert printed.count("in 3 clips") == 1
    assert cli.run(command(takes, tmp_path / "one.safetensors", *model)) == 0
    assert_same(tmp_path / "two.safetensors", tmp_path / "one.safetensors", 1e-3)


def test_workers_gather_the_default_model_s_enrolment(takes, tmp_path, monkeypatch):
    monkeypatch.setattr(enrolment, "LONGEST_FRAMES", 110)
    assert finish(*start(lambda: cli.run(command(takes, tmp_path / "two.safetensors")))) == [0, 0]
    assert cli.run(command(takes, tmp_path / "one.safetensors")) == 0
    assert pav.load_model(tmp_path / "two.safetensors").enrolled.clips[:, 1].sum() == 102
    assert_same(tmp_path / "two.safetensors", tmp_path / "one.safetensors", 1e-3)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (lambda takes: [takes / "model.py"], "model.py"),  # as a clip, which the second worker gets
        (lambda takes: ["--method", "svi"], "only EM can be shared"),
        (lambda takes: ["--preset", "none"], "unknown preset"),
        (lambda takes: [], "2 workers need at least as many clips"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(more, message, takes, tmp_path, capfd):
    clips = takes if more(takes) else takes / "0.mkv"
    assert finish(*start(lambda: cli.run(command(clips, tmp_path / "me.safetensors", *more(takes))))) == [1, 1]
    printed = capfd.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert message in printed.err
    assert list(tmp_path.iterdir()) == []


def slowly(arguments):
    """Run a command whose fit waits to be killed once it has a checkpoint."""
    write = Checkpoint.write
    Checkpoint.write = lambda *given: (write(*given), time.sleep(0.5))
    return cli.run(arguments)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_worker_that_dies_gets_one_line_and_no_output(victim, takes, tmp_path, capfd):
    output = tmp_path / "me.safetensors"
    processes, store = start(lambda: slowly(command(takes, output, "-m", takes / "model.py", "--checkpoint-every", 0)))
    wait_for(tmp_path / "me.safetensors.checkpoint")
    processes[victim].kill()
    assert sorted(finish(processes, store)) == [-signal.SIGKILL, 1]
    assert capfd.readouterr().err == "pyroav: another worker has died, or the job was stopped\n"
    assert not output.exists()


def test_a_killed_command_resumes_when_it_is_run_again(takes, tmp_path, caplog):
    options = ["-m", takes / "model.py", "--passes", 4, "--checkpoint-every", 0]
    arguments = command(takes, tmp_path / "me.safetensors", *options)
    processes, store = start(lambda: slowly(arguments), 1)
    wait_for(tmp_path / "me.safetensors.checkpoint")
    processes[0].kill()
    assert finish(processes, store) == [-signal.SIGKILL]
    assert cli.run(arguments) == 0
    assert "Resuming the fit" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["me.safetensors"]
    assert cli.run(command(takes, tmp_path / "straight.safetensors", *options)) == 0
    assert (tmp_path / "me.safetensors").read_bytes() == (tmp_path / "straight.safetensors").read_bytes()


def test_separate_sound_is_for_one_clip(takes, tmp_path, capsys):
    assert cli.run(command(takes, tmp_path / "me.safetensors", "--audio", takes / "0.mkv")) == 1
    assert "--audio gives the sound of one clip, and there are 3" in capsys.readouterr().err
