import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pyroav as pav
from pyroav.experiments.folds import block_numbers
from pyroav.experiments.ranking import CrossValidation

NOISE = {"x": torch.randn(200, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)}


def mixture(states, weight=1.0):
    return pav.Coupled(pav.Independent(states), x=pav.Features(2, weight)).double()


def validate(models, clips=NOISE, **options):
    return pav.cross_validate(models, clips, progress=False, **options)


def spectra(states, kind):
    return pav.Coupled(kind(states), audio=pav.Speech(bins=16))


@pytest.mark.parametrize("kind", [pav.Independent, pav.Markov])
def test_the_true_number_of_states_wins(kind):
    clip = spectra(3, kind).simulate(300, seed=0)
    result = validate({states: spectra(states, kind) for states in (2, 3, 6, 12)}, clip, block=20, passes=10)
    assert result.contenders == [3]
    assert "The best is 3, and no other" in repr(result)


def test_white_noise_has_one_state_although_twelve_fit_it_better():
    clip = {"audio": torch.randn(300, 16, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))}
    models = {states: spectra(states, pav.Independent) for states in (1, 12)}
    assert validate(models, clip, passes=10).contenders == [1]
    one, twelve = (pav.fit(model, clip, passes=10, progress=False).bound for model in models.values())
    assert twelve > one


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_a_blocks_score_is_its_density_under_a_gaussian_fitted_away_from_it(weight):
    rows = NOISE["x"].numpy().copy()
    rows[25:30], rows[40:60] = np.nan, np.nan
    result = validate({"one": mixture(1, weight)}, [{"x": rows[:90]}, {"x": rows[90:]}], folds=2, block=20, gap=2)
    expected = []
    for block in (0, 1, 3, 4, 5, 6, 7, 8, 9):
        held = np.flatnonzero(np.arange(200) // 20 % 2 == block % 2)
        training = rows[np.abs(np.arange(200)[:, None] - held).min(1) > 2]
        gaussian = stats.norm(np.nanmean(training, 0), np.nanstd(training, 0))
        expected.append(np.nansum(gaussian.logpdf(rows[20 * block : 20 * block + 20])))
    np.testing.assert_allclose(result.scores["one"], expected, rtol=1e-6)
    assert result.frames.tolist() == [20, 15, *[20] * 7]


def test_differences_are_a_paired_t_test_over_blocks():
    rng = np.random.default_rng(0)
    shared = rng.normal(5000, 1000, 12)
    scores = {"a": shared + rng.normal(0, 5, 12), "b": shared + rng.normal(1, 5, 12), "c": shared - 50}
    result = CrossValidation(scores, np.full(12, 10), 3, ["c"])
    interval = stats.ttest_rel(scores["a"] / 10, scores["b"] / 10).confidence_interval()
    np.testing.assert_allclose(result.difference("a", "b")[2:], interval)
    assert sorted(result.contenders) == ["a", "b"]
    assert "do not tell it from" in repr(result)
    assert repr(result).endswith("may be loose: c.")


@given(st.integers(2, 12), st.integers(0, 3000), st.integers(1, 300))
def test_every_fold_has_as_many_blocks_and_none_is_empty(folds, spare, block):
    numbers = block_numbers(2 * folds + spare, folds, block)
    sizes = numbers.bincount()
    assert (numbers.diff() >= 0).all()
    assert len(sizes) % folds == 0
    assert len(sizes) >= 2 * folds
    assert sizes.min() >= max(1, sizes.max() - 1)


def test_a_fitted_model_needs_a_promise_and_no_model_is_changed():
    new, fitted = mixture(2), pav.fit(mixture(2), NOISE, passes=1, progress=False).model
    with pytest.raises(pav.InputError, match="model old is already fitted"):
        validate({"new": new, "old": fitted})
    before = fitted.x.mean.clone()
    validate({"new": new, "old": fitted}, folds=2, pretrained=True, passes=1)
    assert new.changed == []
    assert fitted.x.mean.equal(before)


class Doubled(pav.Features):
    def accept(self, observed):
        return 2 * observed


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([mixture(1)], {}, "dict by name"),
        ({"a": mixture(1)}, {"folds": 1}, "at least 2 folds"),
        ({"a": mixture(1)}, {"folds": 101}, "too few"),
        ({"a": mixture(1)}, {"gap": 200}, "nothing to train on"),
        ({"a": mixture(1)}, {"checkpoint": "fit"}, "no checkpoint"),
        ({"a": mixture(190)}, {}, "model a, fold 1: .* too few to learn 190 states"),
        ({"a": pav.Talker(2)}, {}, "must be a Coupled"),
        ({"a": mixture(1), "b": pav.Coupled(pav.Independent(1), x=Doubled(2))}, {}, "observe x differently"),
    ],
)
def test_what_cannot_be_compared_is_refused(models, options, message):
    with pytest.raises(pav.InputError, match=message):
        validate(models, **options)
