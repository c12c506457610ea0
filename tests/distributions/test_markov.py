import itertools

import numpy as np
import pytest
import torch
from hmmlearn.hmm import GaussianHMM
from hypothesis import given
from hypothesis import strategies as st
from pretend_device import on_each_device

from pyroav.distributions import MarkovChain, chains, passes
from pyroav.parts.coupled import seeded

close = torch.testing.assert_close


def random_chain(seed, lengths, sharpness=1.0, zeros=False, states=3):
    with seeded(seed):
        table = torch.randn(states + 1, states).double()
        evidence = sharpness * torch.randn(sum(lengths), states).double()
    if zeros:  # left to right, from the first state
        table[0, 1:] = -torch.inf
        table[1:][~torch.ones(states, states).triu().tril(1).bool()] = -torch.inf
    table = table.log_softmax(1)
    return MarkovChain(table[0], table[1:], lengths, evidence)


def brute_force(markov, frames=None):
    """Every path, and its log joint with the evidence of the first `frames` frames."""
    initial, transitions, lengths = markov.chain.log_initial, markov.chain.log_transitions, markov.chain.lengths
    paths = torch.tensor(list(itertools.product(range(len(initial)), repeat=sum(lengths))))
    joint = markov.evidence[torch.arange(sum(lengths)), paths][:, :frames].sum(1)
    for clip in paths.split(list(lengths), 1):
        joint = joint + initial[clip[:, 0]] + transitions[clip[:, :-1], clip[:, 1:]].sum(1)
    return paths, joint


@given(st.integers(0, 1000), st.lists(st.integers(1, 3), min_size=1, max_size=3).filter(lambda n: sum(n) < 8))
@pytest.mark.parametrize(("sharpness", "zeros"), [(1, False), (1, True), (1e5, False), (1e5, True)])
def test_everything_matches_brute_force(sharpness, zeros, seed, lengths):
    markov = random_chain(seed, lengths, sharpness, zeros)
    paths, joint = brute_force(markov)
    posterior, hot = joint.softmax(0), torch.nn.functional.one_hot(paths, 3).double()
    close(markov.smoothed.log_evidence.sum(), joint.logsumexp(0))
    close(markov.smoothed.log_marginals.exp(), torch.einsum("p,pts->ts", posterior, hot))
    for frame in range(sum(lengths)):
        close(markov.smoothed.log_filtered[frame].exp(), brute_force(markov, frame + 1)[1].softmax(0) @ hot[:, frame])
    first = markov.chain.first_frames
    pairs = torch.einsum("p,pti,ptj->tij", posterior, hot[:, :-1], hot[:, 1:])[~first[1:]]
    close(markov.pair_marginals(), pairs)
    starts = torch.einsum("p,pts->s", posterior, hot[:, first])
    close(chains.expected_counts(markov.chain, markov.smoothed), torch.cat([starts[None], pairs.sum(0)]))
    assert markov.mode.tolist() == paths[joint.argmax()].tolist()
    close(markov.log_prob(paths).exp(), posterior)


@pytest.mark.parametrize("zeros", [False, True])
def test_paths_are_drawn_with_their_posterior_probability(zeros):
    markov = random_chain(1, [1, 3], zeros=zeros)
    with seeded(0):
        drawn = markov.sample((40_000,))
    frequency = (drawn @ torch.tensor([27, 9, 3, 1])).bincount(minlength=81) / 40_000
    posterior = brute_force(markov)[1].softmax(0)
    assert (frequency - posterior).abs().max() < 0.008
    assert not frequency[posterior == 0].any()


@pytest.mark.parametrize(("sharpness", "zeros"), [(1, False), (1e4, False), (1e4, True)])
def test_the_gradient_of_the_evidence_is_the_posterior(sharpness, zeros):
    markov = random_chain(2, [5, 3], sharpness, zeros)
    inputs = markov.evidence.requires_grad_(), markov.chain.log_transitions.requires_grad_()
    by_evidence, by_transitions = torch.autograd.grad(markov.smoothed.log_evidence.sum(), inputs)
    close(by_evidence, markov.smoothed.log_marginals.exp())
    counts = chains.expected_counts(markov.chain, markov.smoothed)[1:]
    close(by_transitions, counts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_clips_match_hmmlearn(dtype):
    rng, lengths = np.random.default_rng(0), [1400, 90, 250]
    peer = GaussianHMM(6, random_state=0)
    peer.startprob_, peer.transmat_ = rng.dirichlet(np.ones(6)), rng.dirichlet(np.full(6, 0.5), 6)
    peer.means_, peer.covars_, peer.n_features = rng.normal(size=(6, 2)), np.full((6, 2), 0.5), 2
    points = peer.sample(sum(lengths))[0]
    evidence = torch.distributions.Normal(torch.tensor(peer.means_), 0.5**0.5).log_prob(torch.tensor(points)[:, None])
    logs = (torch.tensor(table).log().to(dtype) for table in (peer.startprob_, peer.transmat_))
    markov = MarkovChain(*logs, lengths, evidence.sum(-1).to(dtype))
    score, marginals = peer.score_samples(points, lengths)
    assert markov.smoothed.log_evidence.sum() == pytest.approx(score, rel=1e-6)
    np.testing.assert_allclose(markov.smoothed.log_marginals.exp(), marginals, atol=1e-5)
    assert markov.mode.tolist() == peer.predict(points, lengths).tolist()


def frame_by_frame(log_initial, log_transitions, evidence):
    """One clip's log marginals and log evidence, by the textbook recursions."""
    forward, backward = [log_initial + evidence[0]], [torch.zeros_like(log_initial)]
    for early, late in zip(evidence[1:], evidence[1:].flip(0), strict=True):
        forward.append((forward[-1][:, None] + log_transitions).logsumexp(0) + early)
        backward.append((log_transitions + late + backward[-1]).logsumexp(1))
    return (torch.stack(forward) + torch.stack(backward[::-1])).log_softmax(1), forward[-1].logsumexp(0)


@given(st.lists(st.integers(1, 90), min_size=1, max_size=4), st.integers(1, 6))
def test_stretches_keep_one_visit_to_every_frame(lengths, lead):
    schedule = passes.Schedule.of(lengths, torch.device("cpu"), lead)
    assert schedule.frames.gather(1, schedule.kept).tolist() == 2 * [list(range(sum(lengths)))]
    assert len(schedule.joins) == schedule.guessed.sum()


@pytest.mark.parametrize(
    ("stickiness", "sharpness", "tries"),
    [(0, 100, [True]), (0, 0.3, [False, True]), (12, 0.1, [False, False]), (12, 0, [False, False])],
    ids=["forgets at once", "forgets slowly", "remembers", "remembers, and is symmetric"],
)
def test_long_clips_are_exact_in_value_and_gradient(monkeypatch, stickiness, sharpness, tries):
    outcomes, joins_up, lengths = [], passes._joins_up, [3, 420, 26, 25]
    monkeypatch.setattr(passes, "_FIRST_LEAD", 6)
    monkeypatch.setattr(passes, "_joins_up", lambda *given: outcomes.append(joins_up(*given)) or outcomes[-1])
    with seeded(0):
        table = 0.2 * bool(sharpness) * torch.randn(4, 3).double()
        table[1:] += stickiness * torch.eye(3)
        evidence, weights = torch.randn(2, sum(lengths), 3).double()
    inputs = table.log_softmax(1).requires_grad_(), (sharpness * evidence).requires_grad_()
    table, evidence = inputs

    def with_gradients(log_marginals, log_evidence):
        return log_marginals, log_evidence, torch.autograd.grad((weights * log_marginals).sum() + log_evidence, inputs)

    smoothed = MarkovChain(table[0], table[1:], lengths, evidence).smoothed
    marginals, totals = zip(*(frame_by_frame(table[0], table[1:], x) for x in evidence.split(lengths)), strict=True)
    found = with_gradients(smoothed.log_marginals, smoothed.log_evidence.sum())
    close(found, with_gradients(torch.cat(marginals), sum(totals)), rtol=1e-9, atol=1e-9)
    assert outcomes == tries


@on_each_device
def test_a_long_clip_gives_the_same_on_another_device(device):
    markov = random_chain(0, [1100, 7])
    initial, transitions, lengths = markov.chain.log_initial, markov.chain.log_transitions, markov.chain.lengths
    moved = MarkovChain(initial.to(device), transitions.to(device), lengths, markov.evidence.to(device))
    close([table.cpu() for table in moved.smoothed], list(markov.smoothed))
    counts = (chains.expected_counts(one.chain, one.smoothed).cpu() for one in (moved, markov))
    close(*counts)
    assert moved.mode.tolist() == markov.mode.tolist()
