import copy

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroParam
from toys import ragged, toy

import pyroav as pav
from pyroav.parts.coupled import seeded

both_states = pytest.mark.parametrize("state", [pav.Independent, pav.Markov])


def started(state):
    truth = pav.Coupled(state(3), audio=pav.Speech(12), video=pav.Lips(2, size=(4, 5), max_shift=0))
    model, clip = copy.deepcopy(truth), truth.simulate(256, seed=0)
    pav.fit(model, clip, passes=0)
    return model, model.frames(clip)


@both_states
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("stepwise", {"batch_size": 64}),
        ("svi", {"passes": 25}),
        ("svi", {"passes": 25, "guide": "free"}),
        ("svi", {"passes": 25, "guide": "amortised"}),
        ("hybrid", {"passes": 25, "by_gradient": "audio"}),
        ("hybrid", {"passes": 25, "by_gradient": ["video.loadings", "state"]}),
    ],
    ids=str,
)
def test_every_engine_reaches_em_s_bound(state, method, options):
    model, data = started(state)
    with torch.no_grad(), seeded(0):  # a start so good that doing nothing would pass proves nothing
        model.audio.variance, model.video.loadings = 3 * model.audio.variance, 0.6 * model.video.loadings
    target = pav.fit(copy.deepcopy(model), data, tolerance=1e-4)
    fit = pav.fit(model, data, method, **options)
    assert fit.history[0].bound < target.bound - 4
    assert fit.bound == pytest.approx(target.bound, abs=0.4)
    assert (fit.method, type(fit)) == (method, type(target))


def test_any_engine_warm_starts_any_other():
    model, data = started(pav.Independent)
    bound = pav.fit(model, data, passes=1).bound
    for method in ["svi", "em", "hybrid", "svi", "hybrid", "stepwise", "svi", "stepwise", "em"]:
        fit = pav.fit(model, data, method, passes=1, **({"by_gradient": "video"} if method == "hybrid" else {}))
        assert fit.history[0].bound == pytest.approx(bound, abs=1e-3)
        bound = fit.bound


@pytest.mark.parametrize(
    "optimiser",
    [
        lambda: pyro.optim.ClippedAdam({"lr": 0.03}),
        lambda: pyro.optim.RMSprop(lambda name: {"lr": 0.01 if "audio" in name else 0.003}),
        lambda: pyro.optim.ExponentialLR({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.05}, "gamma": 0.8}),
        lambda: pyro.optim.ReduceLROnPlateau({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.03}}),
    ],
)
def test_any_pyro_optimiser_works(optimiser):
    fit = pav.fit(toy(), ragged(toy(seed=1), lengths=(50, 30)), "svi", passes=8, optimiser=optimiser())
    assert fit.bound > fit.history[0].bound + 1


class Counts(pav.Stream):
    """A user's stream: a program and nothing else."""

    def declare(self, states):
        self.rate = PyroParam(torch.linspace(2, 5, states), dist.constraints.positive)

    def model(self, observed, state):
        return pyro.sample("observed", dist.Poisson(self.rate[state]), obs=observed)


def test_a_stream_with_only_a_program_trains_while_the_others_keep_their_closed_forms():
    model = pav.Coupled(pav.Independent(2), audio=pav.Speech(12), clicks=Counts())
    truth = copy.deepcopy(model)
    truth.clicks.rate = torch.tensor([1.0, 9.0])
    clip = truth.simulate(600, seed=0)
    clip["clicks"][::7] = torch.nan
    fit = pav.fit(model, clip, passes=20, learning_rate=0.1)
    assert fit.method == "hybrid"
    torch.testing.assert_close(model.clicks.rate.sort().values, truth.clicks.rate, rtol=0.15, atol=0)
    torch.testing.assert_close(fit.posterior.estimate("clicks"), fit.posterior.probs["state"] @ model.clicks.rate)


def test_a_stream_whose_program_changed_matches_the_closed_forms_it_set_aside():
    class Retraced(pav.Speech):
        def model(self, observed, state):
            return super().model(observed, state)

    closed = toy("audio")
    traced = pav.Coupled(pav.Independent(3), audio=Retraced(4)).double()
    traced.load_state_dict(closed.state_dict())
    assert not traced.audio.has_closed_form("evidence")
    found, expected = (model.infer(closed.simulate(20, seed=0)) for model in (traced, closed))
    torch.testing.assert_close(found.pointwise_bound, expected.pointwise_bound)
    torch.testing.assert_close(found.estimate("audio"), expected.estimate("audio"))


@pytest.mark.parametrize("method", ["em", "svi", "stepwise"])
def test_impossible_transitions_stay_impossible(method):
    model = pav.Coupled(pav.Markov(3, pseudocounts=0), audio=pav.Speech(12))
    model.state.transitions = torch.tensor([[0.8, 0.2, 0], [0, 0.8, 0.2], [0.2, 0, 0.8]])
    zeros = model.state.transitions == 0
    pav.fit(model, model.simulate(200, seed=0), method, passes=3, initialise=False)
    assert torch.equal(model.state.transitions == 0, zeros)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "adam"}, "unknown method"),
        ({"method": "svi", "guide": "auto"}, "unknown guide"),
        ({"method": "em", "learning_rate": 0.1}, "no gradient steps"),
        ({"frozen": "vid"}, "no parameter is called 'vid'"),
        ({"method": "svi", "frozen": ["state", "audio", "video"]}, "nothing to learn"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(pav.InputError, match=message):
        pav.fit(toy(), toy().simulate(20, seed=0), **options)


def test_frames_without_a_face_do_not_make_the_guide_enumerate_every_shift():
    model = pav.Coupled(pav.Independent(2), audio=pav.Speech(6), video=pav.Lips(2, size=(6, 7), max_shift=2)).double()
    clip = model.simulate(12, seed=0)
    clip["video"][4:8] = torch.nan
    data = model.frames(clip)
    site = pyro.poutine.trace(model.guide).get_trace(data, tail=1e-3).nodes["shift"]
    assert len(site["fn"].enumerate_support()) <= 2
    assert pav.check(model, data)
