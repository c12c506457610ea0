"""Models under Pyro's stock tools."""

import copy
import gc

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceEnum_ELBO
from toys import elbo, ragged, total_bound, toy

import pyroav as pav
from pyroav.parts.coupled import seeded
from pyroav.parts.posterior import infer

both_states = pytest.mark.parametrize("state", [pav.Independent, pav.Markov])


def values(model):
    return torch.cat([stored.detach().flatten() for stored in model.parameters()])


@both_states
@pytest.mark.parametrize("loss", [TraceEnum_ELBO(max_plate_nesting=1), Trace_ELBO()], ids=["enumerated", "sampled"])
@pytest.mark.filterwarnings("ignore:.*Found sample sites configured for enumeration")
def test_stock_svi_trains_one_model_and_leaves_its_twins_alone(state, loss):
    model, twin = toy(state=state), toy(state=state)
    clone, data = copy.deepcopy(model), ragged(toy(seed=1), lengths=(30, 10))
    start, before = values(model), total_bound(model, data)
    elbo(twin, data), elbo(clone, data)
    svi = SVI(model.model, model.guide, pyro.optim.Adam({"lr": 0.05}), loss)
    with seeded(0):
        for _ in range(15):
            svi.step(data)
    assert total_bound(model, data) > before + len(data)
    assert all((a != b).any() for a, b in zip(model.parameters(), twin.parameters(), strict=True))
    assert torch.equal(values(twin), start)
    assert torch.equal(values(clone), start)


def test_a_model_outlives_a_cleared_store_and_leaves_nothing_in_it():
    model = toy("audio")
    data, start = ragged(model), values(model)
    expected = elbo(model, data)
    pyro.clear_param_store()
    assert elbo(model, data) == pytest.approx(expected)
    assert torch.equal(values(model), start)
    assert len(pyro.get_param_store().keys()) == 4
    del model
    gc.collect()
    assert not pyro.get_param_store().keys()


def test_a_part_cannot_join_two_models():
    with pytest.raises(pav.InputError, match="already belongs"):
        pav.Coupled(pav.Independent(3), audio=toy().audio)


@both_states
def test_the_elbo_gradient_is_the_gradient_of_the_evidence(state):
    model = toy(state=state, max_shift=0)
    data = ragged(model)
    loss = TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(model.model, model.guide, data)
    exact = infer(model, data).pointwise_bound.sum() + model.log_prior()
    stored = [p for name, p in model.named_parameters() if "background" not in name]
    for found, expected in zip(torch.autograd.grad(-loss, stored), torch.autograd.grad(exact, stored), strict=True):
        torch.testing.assert_close(found, expected)


@both_states
@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_draws_from_the_prior_and_the_posterior(state, parallel):
    model = toy(state=state)
    data = model.frames(model.simulate(6, seed=0))
    with seeded(0):
        prior = Predictive(model.model, num_samples=3, parallel=parallel)(5)
        posterior = Predictive(model.model, guide=model.guide, num_samples=2000 if parallel else 60, parallel=parallel)(
            data
        )
    assert prior["audio.observed"].shape == (3, 5, 4)
    assert prior["video.observed"].shape == (3, 5, 4, 5)
    frequencies = torch.nn.functional.one_hot(posterior["state"], 3).double().mean(0)
    assert (frequencies - model.infer(data).probs["state"]).abs().max() < (0.04 if parallel else 0.2)


def test_conditioning_a_markov_model_scores_the_whole_path():
    model, path = toy("audio", pav.Markov), torch.tensor([2, 0, 0, 1])
    trace = poutine.trace(poutine.condition(model.model, {"state": path})).get_trace(4)
    expected = model.state.initial[2] * model.state.transitions[path[:-1], path[1:]].prod()
    torch.testing.assert_close(trace.log_prob_sum(lambda name, _: name in ("state", "state.counts")), expected.log())


def test_the_number_of_sites_does_not_grow_with_the_frames():
    model = toy(state=pav.Markov)
    assert len(poutine.trace(model.model).get_trace(3).nodes) == len(poutine.trace(model.model).get_trace(300).nodes)


def test_an_intervention_on_the_state_changes_the_sound():
    model = toy("audio")
    with seeded(0), torch.no_grad():
        heard = poutine.do(model.model, {"state": torch.full((20_000,), 2)})(20_000)["audio"]
    expected = model.audio.gain**2 * model.audio.variance[2] + model.audio.noise_variance
    torch.testing.assert_close(heard.abs().square().mean(0), expected, rtol=0.04, atol=0)


@both_states
def test_render_model_draws_the_paper_s_graph(state):
    model = toy(state=state)
    source = pyro.render_model(model.model, model_args=(model.frames(model.simulate(5, seed=0)),)).source.replace(
        '"', ""
    )
    edges = ["state -> audio.clean", "audio.clean -> audio.observed", "state -> video.factors"]
    edges += ["video.factors -> video.template", "video.template -> video.observed", "shift -> video.observed"]
    assert [edge for edge in edges if edge not in source] == []


def test_minibatches_are_unbiased():
    model = toy("audio")
    data = model.frames(model.simulate(24, seed=0))
    with seeded(0):
        batches = [elbo(model, batch) for batch in data.batches(6)]
    assert len(set(batches)) == 4
    assert sum(batches) / 4 == pytest.approx(total_bound(model, data))
