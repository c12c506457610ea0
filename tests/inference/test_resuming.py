import zipfile

import pyro
import pyro.distributions as dist
import pytest
import torch
from toys import ragged, toy

import pyroav as pav
from pyroav.tasks.checkpoints import Checkpoint


class Stopped(Exception):
    pass


class Stopping(Checkpoint):
    """Written after every pass, until the fit is stopped."""

    def __init__(self, path, passes):
        super().__init__(path, seconds=0)
        self.left = passes

    def write(self, key, records):
        super().write(key, records)
        self.left -= 1
        if not self.left:
            raise Stopped


def new():
    return pav.Coupled(pav.Markov(3), audio=pav.Speech(4), video=pav.Lips(2, size=(2, 3), max_shift=1))


def with_prior():
    model = new()
    model.set_prior("video.mean", dist.Normal(0.0, 1.0))
    return model


def clips(frames=60, seed=0):
    truth = toy(state=pav.Markov).float()
    return ragged(truth, seed, lengths=(frames, 30))


def stop(path, model, data, after=2, **options):
    with pytest.raises(Stopped):
        pav.fit(model, data, checkpoint=Stopping(path, after), **options)


def plateau():
    return pyro.optim.ReduceLROnPlateau({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.03}, "patience": 0})


@pytest.mark.parametrize(
    ("make", "frames", "options"),
    [
        (new, 60, lambda: {"method": "em", "passes": 10, "tolerance": 0}),
        (new, 400, lambda: {"method": "em", "passes": 10, "tolerance": 0}),
        (new, 60, lambda: {"method": "em", "tolerance": 0.02}),
        (new, 400, lambda: {"method": "stepwise", "passes": 6, "tolerance": 0}),
        (new, 60, lambda: {"method": "svi", "passes": 6, "guide": "free"}),
        (new, 60, lambda: {"method": "svi", "passes": 6, "optimiser": plateau()}),
        (with_prior, 60, lambda: {"method": "hybrid", "passes": 6, "variational": True}),
        (new, 260, lambda: {"method": "hybrid", "passes": 6, "by_gradient": "audio", "batch_size": 300}),
    ],
)
def test_a_stopped_fit_resumes_bit_for_bit(make, frames, options, tmp_path, cramped, caplog):
    data, path = clips(frames), tmp_path / "fit.checkpoint"
    straight = pav.fit(make(), data, **options())
    for _ in range(2):
        stop(path, make(), data, **options())
    resumed = pav.fit(make(), data, checkpoint=path, **options())
    assert caplog.messages == [f"Resuming the fit after pass {len(straight.search) + done}." for done in (2, 4)]
    assert [step.bound for step in resumed.search] == [step.bound for step in straight.search]
    assert [step.bound for step in resumed.history] == [step.bound for step in straight.history]
    torch.testing.assert_close(resumed.model.state_dict(), straight.model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(resumed.draws, straight.draws, rtol=0, atol=0)
    assert resumed.converged == straight.converged
    assert list(tmp_path.iterdir()) == []


def reweighted():
    model = new()
    model.audio.weight = 0.5
    return model


def nudged():
    model = new()
    model.audio.gain = 1.01
    return model


@pytest.mark.parametrize(
    ("make", "seed", "options"),
    [(new, 1, {}), (reweighted, 0, {}), (nudged, 0, {}), (new, 0, {"seed": 1}), (new, 0, {"frozen": "state"})],
)
def test_another_fit_s_checkpoint_is_not_used(make, seed, options, tmp_path, caplog):
    stop(path := tmp_path / "fit.checkpoint", new(), clips(), passes=3)
    fit = pav.fit(make(), clips(seed=seed), passes=3, checkpoint=path, **options)
    assert caplog.messages == [f"{path}: is from a fit with other clips, model or options. Starting afresh."]
    assert fit.bound == pav.fit(make(), clips(seed=seed), passes=3, **options).bound


def test_editing_a_part_s_code_sets_its_checkpoint_aside(tmp_path, caplog):
    code, path = tmp_path / "model.py", tmp_path / "fit.checkpoint"
    text = """import pyroav as pav
class Own(pav.Speech):
    def update(self, statistics):
        super().update(statistics)
        self.variance = {} * self.variance
def build():
    return pav.Coupled(pav.Independent(3), audio=Own(4))
"""
    code.write_text(text.format(1.0))
    stop(path, pav.build_model(code), data := clips().only(["audio"]), passes=3)
    code.write_text(text.format(0.99))
    pav.fit(pav.build_model(code), data, passes=3, checkpoint=path)
    assert "Starting afresh" in caplog.text


def test_a_quick_fit_writes_nothing(tmp_path):
    pav.fit(new(), clips(), passes=2, checkpoint=Checkpoint(tmp_path / "fit.checkpoint"))
    assert list(tmp_path.iterdir()) == []


def test_some_other_file_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(pav.InputError, match=r"notes\.txt: is not a checkpoint"):
        pav.fit(new(), clips(), checkpoint=path)
    assert path.read_text() == "mine"


def test_a_damaged_checkpoint_is_refused(tmp_path):
    stop(path := tmp_path / "fit.checkpoint", new(), clips(), passes=3)
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(pav.InputError, match="damaged"):
        pav.fit(new(), clips(), passes=3, checkpoint=path)


def test_a_checkpoint_holding_objects_is_refused(tmp_path):
    stop(path := tmp_path / "fit.checkpoint", new(), clips(), passes=3)
    with zipfile.ZipFile(path) as archive:
        key = archive.read("pyroav-checkpoint").decode()
    Checkpoint(path).write(key, [tmp_path])
    with pytest.raises(pav.InputError, match="more than tensors and numbers"):
        pav.fit(new(), clips(), passes=3, checkpoint=path)


def test_a_write_that_fails_keeps_the_last_one(tmp_path):
    def records():
        yield 2
        raise OSError(28, "No space left on device")

    (checkpoint := Checkpoint(tmp_path / "fit.checkpoint")).write("key", [1])
    with pytest.raises(pav.InputError, match="No space left"):
        checkpoint.write("key", records())
    assert list(checkpoint.read("key")) == [1]
    assert list(tmp_path.iterdir()) == [checkpoint.path]
