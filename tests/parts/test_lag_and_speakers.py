import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pyroav as pav
from pyroav.parts.coupled import seeded
from pyroav.tasks.main_speaker import speaker_model
from pyroav.tasks.synchrony import lag_model


def small_lag_model():
    return pav.Coupled(pav.Constant(11), lag=pav.Lag(reach=5))


@pytest.mark.parametrize("build", [lag_model, lambda: speaker_model(1), lambda: speaker_model(3)])
def test_program_guide_and_closed_forms_agree(build):
    report = pav.check(build())
    assert report, report
    assert not {"evidence", "ELBO", "E-step", "M-step"} & {finding.check for finding in report.skipped}


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 4), st.integers(0, 99))
def test_a_constant_s_closed_form_is_forward_backward_on_a_chain_that_never_moves(lengths, size, seed):
    constant = pav.Constant(size).double()
    evidence = 3 * torch.randn(sum(lengths), size, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    closed, chain = constant.posterior(evidence, lengths), pav.Markov.posterior(constant, evidence, lengths)
    torch.testing.assert_close(closed.probs, chain.probs)
    torch.testing.assert_close(closed.counts, chain.counts)
    torch.testing.assert_close(closed.log_evidence.sum(), chain.log_evidence.sum())


def test_the_bound_is_just_under_the_evidence_summed_over_every_offset_and_lead():
    model = pav.Coupled(pav.Constant(3), lag=pav.Lag(reach=1, weight=1)).double()
    model.lag.maps = 0.2 * model.lag.maps
    clip = model.simulate(3, seed=0)["lag"]
    sound, lips = clip[:, :8], clip[:, 8:].reshape(3, 6, 12)
    normal, prior = torch.distributions.Normal(0.0, 1.0), torch.tensor([0.15, 0.35, 0.35, 0.15]).log()
    terms = [
        sum(
            prior[lead] + normal.log_prob(sound[t] - lips[t, offset + lead] @ model.lag.maps[0]).sum()
            for t, lead in path
        )
        for offset in range(3)
        for path in map(enumerate, itertools.product(range(4), repeat=3))
    ]
    exact = torch.stack(terms).logsumexp(0) - torch.tensor(3.0).log() + normal.log_prob(lips).sum()
    assert 0 <= exact - 3 * model.infer({"lag": clip}, sweeps=5).bound < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_fit_recovers_a_simulated_offset(seed):
    with seeded(seed), torch.no_grad():
        drawn = small_lag_model().model(1500)
    assert len(drawn["state"].unique()) == 1
    pav.fit(model := small_lag_model(), {"lag": drawn["lag"]}, passes=4)
    assert model.infer({"lag": drawn["lag"]}).probs["state"][0].argmax() == drawn["state"][0]


def test_simulated_turns_are_recovered():
    with seeded(0), torch.no_grad():
        drawn = (model := speaker_model(3)).model(1500)
    found = model.infer({name: drawn[name] for name in model.streams}).probs["state"].argmax(1)
    assert (found // 2 == drawn["state"] // 2).float().mean() > 0.85


def test_parts_that_do_not_fit_together_are_refused():
    with pytest.raises(pav.InputError, match="needs a state of 11 values"):
        pav.Coupled(pav.Constant(4), lag=pav.Lag(reach=5))
    with pytest.raises(pav.InputError, match=r"needs Turns\(3\)"):
        pav.Coupled(pav.Turns(2), voices=pav.Voices(3))
    with pytest.raises(pav.InputError, match="takes"):
        small_lag_model().infer({"lag": torch.zeros(9, 5)})
