import numpy as np
import pytest

import pyroav as pav
from pyroav import load_material
from pyroav.datasets import covered, format_labels, snr
from pyroav.media import save_video

MOUTH = pav.datasets.Utterance.mouth


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Three labelled clips of one talker with an unreadable fourth, and a later folder of somebody else."""
    top, said = tmp_path_factory.mktemp("corpus"), [pav.SyntheticTalker().speak(5.5, seed) for seed in range(3)]
    for talker in ("s1", "s2"):
        (top / talker).mkdir()
    for number, utterance in enumerate(said):
        utterance.save(top / f"s1/{number}.mkv")
        (top / f"s1/{number}.words.txt").write_text(format_labels(utterance.words))
    (top / "s1/broken.mkv").write_bytes(b"not a video")
    pav.SyntheticTalker(200).speak(1).save(top / "s2/0.mkv")
    return top, said


@pytest.fixture(scope="module")
def synthetic():
    return load_material(seconds=15)


def test_enrolment_and_test_share_out_the_whole(synthetic):
    whole, enrolment, test = synthetic.whole, synthetic.enrolment, synthetic.test
    assert (enrolment.duration, test.duration, test.start) == (10, 5, 0)
    np.testing.assert_array_equal(np.concatenate([enrolment.waveform, test.waveform]), whole.waveform)
    shown = [recording.mouths.crops[recording.mouths.nearest(recording.times)[0]] for recording in (whole, test)]
    np.testing.assert_array_equal(shown[0][500:], shown[1])
    assert synthetic.synthetic and "say little about real speech" in repr(synthetic)


def test_the_rival_is_mixed_in_at_the_ratio_asked_for(synthetic):
    noisy = synthetic.noisy(synthetic.test, snr_db=-4)
    assert snr(noisy.waveform, synthetic.test.waveform) == pytest.approx(-4, abs=1e-3)
    assert noisy.mouths is synthetic.test.mouths
    with pytest.raises(pav.InputError, match="has no sound"):
        synthetic.noisy(synthetic.test.with_sound(None))


def test_one_talker_s_clips_are_joined_with_their_own_lips_and_words(corpus, caplog):
    top, said = corpus
    material = load_material(top, mouth=MOUTH)
    whole = material.whole
    assert whole.duration == pytest.approx(16.5) and not material.synthetic
    assert "broken.mkv" in caplog.text and "synthetic talker" not in repr(material)
    assert (np.diff(whole.mouths.times) > 0).all()
    order, times = [], np.arange(0.003, 5.5, 0.01)
    for place, samples in enumerate(np.split(whole.waveform, 3)):
        order.append(np.argmin([np.abs(samples - one.sound.samples[0]).max() for one in said]))
        np.testing.assert_array_equal(covered(material.words, times + 5.5 * place), said[order[-1]].speaking(times))
        own = pav.load(top / f"s1/{order[-1]}.mkv", mouth=MOUTH).mouths
        np.testing.assert_array_equal(whole.mouths.crops[whole.mouths.nearest(own.times + 5.5 * place)[0]], own.crops)
    assert sorted(order) == [0, 1, 2]


def test_no_more_is_read_than_was_asked_for(corpus):
    material = load_material(corpus[0] / "s1", seconds=15, rival=corpus[0] / "s2/0.mkv", mouth=MOUTH)
    assert material.whole.duration == 15 and material.rival.duration == pytest.approx(1)
    assert 12 < max(word.end for word in material.words) <= 15


def test_late_sound_is_allowed_for_in_both_parts(tmp_path):
    said = pav.SyntheticTalker().speak(15, seed=4)
    said.save(tmp_path / "late.mkv", pav.Sound(np.roll(said.sound.samples, 4800), 16_000))
    material = load_material(tmp_path / "late.mkv", mouth=MOUTH)
    for part in (material.enrolment, material.test):
        assert abs(pav.sync(part).audio_late_ms) < 40


def test_what_cannot_be_used_is_refused(corpus, tmp_path):
    top, said = corpus
    said[0].sound.save(tmp_path / "blind.wav")
    save_video(tmp_path / "mute.mkv", said[0].video[:5], 25, pav.Sound(np.zeros(3200), 16_000))
    for source, message in {
        top / "s1/0.mkv": r"0\.mkv: has 5\.5 s .* the least is 15 s",
        top / "s1/broken.mkv": r"broken\.mkv",
        top / "absent": "no such file",
        tmp_path / "blind.wav": "no face",
        tmp_path / "mute.mkv": "has no sound",
    }.items():
        with pytest.raises(pav.InputError, match=message):
            load_material(source, mouth=MOUTH)
    for seconds in (3, np.inf, np.nan):
        with pytest.raises(pav.InputError, match="at least 15 s"):
            load_material(seconds=seconds)
