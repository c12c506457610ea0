"""Long recordings, imitated by making the pieces and the paging threshold small."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pretend_device import on_each_device

import pyroav as pav
from pyroav import paging
from pyroav.datasets import si_sdr
from pyroav.enhancer import adaptation, analysis
from pyroav.enhancer.series import moving
from pyroav.inference import stretches


@given(st.integers(1, 300), st.integers(1, 64), st.integers(0, 20))
def test_a_local_function_gives_the_same_piecewise_and_paged(frames, size, reach):
    series = torch.randn(frames, 3, generator=torch.Generator().manual_seed(frames))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paging, "LARGEST_IN_MEMORY", 100)
        found = paging.piecewise(lambda rows: moving(rows, 2 * reach + 1), series, size=size, context=reach)
    paging.release()
    torch.testing.assert_close(found, moving(series, 2 * reach + 1))


def test_a_spool_gives_back_its_rows_in_any_order(monkeypatch):
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 10)
    rows = np.arange(1, 31, dtype=np.uint8).reshape(5, 2, 3)
    with paging.Spool() as spool:
        numbers = [spool.add(row) for row in rows]
        found = spool.gather([numbers[3], None, numbers[0]], (2, 3))
    np.testing.assert_array_equal(found, [rows[3], 0 * rows[0], rows[0]])


def test_a_temporary_folder_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(pav.InputError, match=r"missing.*TMPDIR"):
        paging.allocate([paging.LARGEST_IN_MEMORY + 1], np.uint8)


@pytest.mark.parametrize("enrolled", [True, False])
def test_a_short_noise_is_removed_where_it_occurs_and_the_rest_is_left(scene, talker, monkeypatch, enrolled):
    monkeypatch.setattr(analysis, "LONGEST_WHOLE_FRAMES", 250)
    monkeypatch.setattr(analysis, "WINDOW_FRAMES", 200)
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 1000)
    clean = pav.load(scene.folder / "clean.mkv")
    noisy, burst = clean.waveform.copy(), slice(112_000, 144_000)  # across the border of two windows
    noisy[burst] += np.random.default_rng(0).normal(0, noisy[burst].std(), 32_000)
    voice = pav.enhance(talker if enrolled else None, clean.with_sound(pav.Sound(noisy, 16_000))).sound.samples[0]
    assert si_sdr(voice[burst], clean.waveform[burst]) > 9
    assert si_sdr(voice[:96_000], clean.waveform[:96_000]) > 30


def test_another_model_s_pieces_leave_no_trace(scene, monkeypatch):
    clean = pav.load(scene.folder / "clean.mkv")
    model = pav.fit(pav.Coupled(pav.Markov(6), audio=pav.Speech(), video=pav.Lips(3)), clean, passes=2).model
    whole = model.infer(clean).probs["state"]
    monkeypatch.setattr(stretches, "PIECE_FRAMES", 250)
    found = stretches.infer_in_pieces(model, model.observe(clean), lambda posterior: posterior.probs["state"])
    torch.testing.assert_close(found, whole, atol=1e-3, rtol=0)
    assert pav.enhance(model, clean).gain.shape == clean.spectrum.shape
    assert pav.detect(model, clean).probability.shape == (clean.frames,)


def test_a_long_muted_stretch_costs_nothing(scene, talker):
    def gained(recording):
        voice = pav.enhance(talker, recording).sound.samples[0, : len(scene.clean)]
        return si_sdr(voice, scene.clean) - si_sdr(scene.noisy.waveform, scene.clean)

    plain = gained(scene.noisy)
    assert plain > 1
    assert gained(scene.noisy.with_sound(pav.Sound(np.pad(scene.noisy.waveform, (0, 200_000)), 16_000))) > plain - 0.5


@pytest.mark.parametrize("default", [True, False])
def test_only_stretches_of_a_long_noise_sample_are_used(scene, talker, monkeypatch, default):
    monkeypatch.setattr(adaptation, "_NOISE_FRAMES", 500)
    hiss = np.random.default_rng(0).normal(0, 0.1, 20 * 16_000)
    other = np.r_[hiss[:100_000], np.ones(120_000), hiss[220_000:]]  # differs only between the two stretches
    samples = [pav.Recording.from_arrays(one) for one in (hiss, other, hiss[::-1])]
    model = talker if default else scene.model
    first, same, unlike = (pav.enhance(model, scene.noisy, noise=one).gain for one in samples)
    assert torch.equal(first, same)
    assert not torch.equal(first, unlike)


def test_the_seed_and_nothing_else_decides_the_output(scene, talker):
    first, again, other = (pav.enhance(talker, scene.noisy, seed=seed).gain for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@on_each_device
@pytest.mark.parametrize("default", [True, False])
def test_another_device_gives_the_same_result(scene, talker, device, default):
    model = talker if default else scene.model
    for task, field in [(pav.enhance, "gain"), (pav.detect, "probability")]:
        here, there = (getattr(task(model, scene.noisy, device=one), field) for one in ("cpu", device))
        assert np.abs(np.asarray(here) - np.asarray(there)).mean() < 0.02


def test_torch_s_default_precision_does_not_matter(scene, talker):
    expected = pav.enhance(talker, scene.noisy).gain
    torch.set_default_dtype(torch.float64)
    try:
        found = [pav.enhance(model, scene.noisy).gain for model in (talker, None)]
    finally:
        torch.set_default_dtype(torch.float32)
    assert (found[0] - expected).abs().mean() < 0.15
    assert found[1].isfinite().all()
