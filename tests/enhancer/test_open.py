"""Any model can enter an enhancer, and any stage can be replaced."""

import copy

import numpy as np
import pytest
import torch

import pyroav as pav


class Darkness(pav.Features):
    def __init__(self):
        super().__init__(1)

    def observe(self, recording):
        return recording.lips[:, 17:23, 20:32].mean((1, 2))[:, None]


class CountingSpeech(pav.SpeechInNoise):
    adaptations = 0

    def start_environment(self, *arguments):
        CountingSpeech.adaptations += 1
        super().start_environment(*arguments)


def small_model(**streams):
    return pav.Coupled(pav.Markov(12), **{"audio": pav.SpeechInNoise(pav.Independent(4), 128)} | streams)


def fitted(scene, model, **stages):
    return pav.fit(pav.Enhancer(model, **stages), scene.folder / "clean.mkv", passes=2).model


def test_the_readme_s_model_comes_near_the_default_and_beats_itself_bare(scene, talker, gained):
    model = pav.Coupled(pav.Markov(16), audio=pav.SpeechInNoise(pav.Independent(8)), video=pav.Lips(4))
    bare = pav.fit(copy.deepcopy(model), scene.folder / "clean.mkv", passes=2).model
    scores = [gained(one, scene.noisy, scene.clean) for one in (bare, fitted(scene, model), talker)]
    assert scores[1] > max(scores[0] + 1, scores[2] - 1.5)


def test_a_replaced_stream_is_adapted_and_an_added_one_is_observed(scene):
    enhancer = fitted(scene, small_model(audio=CountingSpeech(pav.Independent(4), 128), darkness=Darkness()))
    enhanced = pav.enhance(enhancer, scene.noisy)
    assert CountingSpeech.adaptations > 0
    assert set(enhanced.posterior.data.values) == {"audio", "darkness", "separated_speech"}
    assert not torch.equal(enhanced.gain, pav.enhance(enhancer, scene.noisy, weights={"darkness": 0}).gain)


def test_a_stream_cannot_be_swapped_in_a_built_enhancer(talker):
    with pytest.raises(pav.InputError, match="Enhancer"):
        talker.audio = pav.Speech(128)


def test_the_mask_is_what_the_mask_network_gives(scene, talker):
    told = []

    def bass_only(mixture, known):
        told.append(known)
        mask = (torch.arange(128) < 30).float().expand_as(mixture.bands)
        return torch.stack([mask, 0 * mask, 1 - mask], -1)

    enhancer = copy.deepcopy(talker)
    enhancer.mask_network = bass_only
    gain = pav.enhance(enhancer, scene.noisy, recipe=pav.Recipe(rounds=2)).gain
    assert gain[:, :25].min() > 0.99
    assert gain[:, 40:].median() < 0.01
    assert len(told) == 2
    assert all(part is not None for part in told[0])


def test_other_features_reach_the_model_and_are_saved(scene, tmp_path, gained):
    bands = pav.BandFeatures(np.geomspace(400, 7000, 40))
    enhancer = fitted(scene, small_model(audio=pav.Speech(40)), features=bands, lip_predictor=None)
    assert gained(enhancer, scene.noisy, scene.clean) > 3
    pav.save_model(enhancer, tmp_path / "mine.safetensors")
    loaded = pav.load_model(tmp_path / "mine.safetensors")
    assert torch.equal(*(pav.enhance(one, scene.noisy).gain for one in (enhancer, loaded)))


def test_a_lip_predictor_of_your_own_chooses_the_voice_and_needs_its_code_to_load(scene, tmp_path, gained):
    rival = pav.Recording.from_arrays(scene.noisy.waveform - scene.clean / 2)

    class HearsTheRival:
        def __call__(self, recording):
            return rival.spectrum.abs().mean(1, keepdim=True).sqrt().expand(-1, 8)

        def learn(self, recordings, envelopes):
            return list(map(self, recordings))

    enhancer = pav.Enhancer(small_model(), lip_predictor=HearsTheRival())
    assert gained(enhancer, scene.noisy, rival.waveform) > 3
    pav.save_model(enhancer, tmp_path / "mine.safetensors")
    with pytest.raises(pav.InputError, match="HearsTheRival"):
        pav.load_model(tmp_path / "mine.safetensors")
    assert pav.load_model(tmp_path / "mine.safetensors", enhancer) is enhancer


def test_without_either_network_it_is_the_model_alone(scene, talker, gained):
    alone = copy.deepcopy(talker)
    alone.separator = alone.mask_network = None
    assert gained(talker, scene.noisy, scene.clean) > gained(alone, scene.noisy, scene.clean) > 1


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pav.Enhancer(pav.Coupled(pav.Markov(2), video=pav.Lips())), "audio"),
        (lambda: pav.Enhancer(small_model(), features=pav.BandFeatures([100, 900])), "2 bands"),
        (lambda: pav.Enhancer(small_model(), separator=pav.Separator), "separator"),
        (lambda: pav.Enhancer(small_model(reading=pav.Features(9))), "reading"),
        (lambda: pav.BandFeatures([300, 200]), "rise"),
    ],
)
def test_what_cannot_work_is_refused_by_name(build, cause):
    with pytest.raises(pav.InputError, match=cause):
        build()


def test_a_bare_model_honours_a_recipe_or_refuses_it(scene):
    model = pav.fit(pav.Coupled(pav.Markov(4), audio=pav.SpeechInNoise(pav.Independent(2))), scene.noisy).model
    plain, more, unadapted = (
        pav.enhance(model, scene.noisy, recipe=recipe).posterior for recipe in (None, pav.Recipe(5), pav.Recipe.fast())
    )
    assert (plain.model.audio.noise_state.size, more.model.audio.noise_state.size) == (2, 5)
    assert plain.bound > unadapted.bound
    for recipe, cause in [(pav.Recipe(rounds=1), "rounds"), (pav.Recipe(noise_states=3), "noise_states")]:
        with pytest.raises(pav.InputError, match=cause):
            pav.enhance(scene.model, scene.noisy, recipe=recipe)


def test_compare_fits_the_default_s_own_model(scene):
    found = pav.compare(pav.Talker(8), scene.said.recording(), engines=["em", "svi"], passes=2)
    for fit in found.fits.values():
        assert isinstance(fit.model.audio, pav.SpeechInNoise)
        assert set(fit.posterior.data.values) == {"audio", "reading"}
    assert found.results["em"]["si_sdr_improvement"] > 3
