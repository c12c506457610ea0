import itertools

import numpy as np
import pytest
import torch
from hmmlearn.hmm import GaussianHMM
from hypothesis import given
from hypothesis import strategies as st

from pyroav.distributions import MarkovChain, chains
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
    initial, transitions, lengths = markov.chain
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
    rng, lengths = np.random.default_rng(0), [400, 90, 250]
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
