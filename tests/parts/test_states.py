"""States with inputs, durations or several chains, against sums over every path."""

import itertools

import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import config_enumerate, infer_discrete
from pyro.nn import PyroParam
from toys import elbo, scrambled, total_bound, toy

import pyroav as pav
from pyroav.parts.coupled import seeded

LENGTHS = (4, 1, 2)


class Driven(pav.Chain):
    inputs = {"push": pav.Given()}  # noqa: RUF012

    def __init__(self, size):
        super().__init__(size)
        self.logits, self.pull = PyroParam(torch.zeros(size, size)), PyroParam(torch.zeros(size))

    def log_transitions(self, push):
        return (self.logits + push[:, None, None] * self.pull).log_softmax(-1)


def markov_prior(chain, path):
    return chain.initial[path[0]] * chain.transitions[path[:-1], path[1:]].prod()


def driven_prior(chain, path, push):
    rows = (chain.logits[path[:-1]] + push[1:, None] * chain.pull).softmax(-1)
    return rows.gather(1, path[1:, None]).prod() / chain.size


def semi_markov_prior(chain, path):
    """From the durations, with the last run censored."""
    values, runs = path.unique_consecutive(return_counts=True)
    stay, total = chain.hazards[:, -1, 1], chain.initial[values[0]]
    for number, (value, run) in enumerate(zip(values.tolist(), runs.tolist(), strict=True)):
        at_least = chain.durations[value, min(run, chain.longest) - 1 :].sum() * stay[value] ** max(
            run - chain.longest, 0
        )
        if number == len(values) - 1:
            return total * at_least
        exactly = chain.durations[value, run - 1] if run < chain.longest else at_least * (1 - stay[value])
        total = total * exactly * chain.changes[value, values[number + 1] - int(values[number + 1] > value)]
    raise ValueError("an empty path")


def factorial_prior(chain, path):
    return markov_prior(chain.left, path // 2) * markov_prior(chain.right, path % 2)


KINDS = {
    "driven": (lambda: Driven(3), driven_prior),
    "semi-Markov": (lambda: pav.SemiMarkov(3, 2), semi_markov_prior),
    "factorial": (lambda: pav.Factorial(left=pav.Markov(2), right=pav.Markov(2)), factorial_prior),
}
kinds = pytest.mark.parametrize("kind", KINDS)


def model_of(kind, seed=0):
    model = scrambled(pav.Coupled(KINDS[kind][0](), level=pav.Features(2)), seed)
    with seeded(seed):
        pushes = [{"push": torch.randn(length).double()} if model.state.inputs else {} for length in LENGTHS]
        return model, [model.simulate(length, inputs=push) for length, push in zip(LENGTHS, pushes, strict=True)]


@kinds
@given(seed=st.integers(0, 5))
@torch.no_grad()
def test_the_posterior_is_the_sum_over_paths(kind, seed):
    model, clips = model_of(kind, seed)
    posterior, marginals, best, total = model.infer(clips), [], [], 0
    for clip in clips:
        evidence, given = model.level.evidence(clip["level"]), [clip[name] for name in model.state.inputs]
        paths = torch.tensor(list(itertools.product(range(model.state.size), repeat=len(evidence))))
        prior = torch.stack([KINDS[kind][1](model.state, path, *given) for path in paths])
        assert prior.sum() == pytest.approx(1)
        joint = prior * evidence[torch.arange(len(evidence)), paths].sum(1).exp()
        marginals.append(torch.tensordot(joint / joint.sum(), torch.eye(model.state.size).double()[paths], 1))
        best, total = [*best, paths[joint.argmax()]], total + joint.sum().log()
    torch.testing.assert_close(posterior.probs["state"], torch.cat(marginals))
    assert posterior.bound * sum(LENGTHS) == pytest.approx(float(total))
    inputs = model.inputs_of("state", posterior.data)
    assert torch.equal(model.state.paths(LENGTHS, posterior.beliefs["state"].evidence, **inputs).mode, torch.cat(best))


@kinds
def test_it_passes_the_check_and_pyro_s_elbo_is_its_bound(kind):
    model, clips = model_of(kind)
    report = pav.check(model)
    assert report, report
    assert elbo(model, data := model.frames(clips)) == pytest.approx(total_bound(model, data))


@kinds
@torch.no_grad()
def test_drawn_paths_have_the_posterior_s_marginals_and_their_own_prior(kind):
    model, clips = model_of(kind)
    posterior = model.infer(clips[0])
    inputs = model.inputs_of("state", posterior.data)
    paths = model.state.paths(LENGTHS[:1], posterior.beliefs["state"].evidence, **inputs)
    with seeded(0):
        drawn = paths.sample((4000,))
    assert (torch.eye(model.state.size)[drawn].mean(0) - posterior.probs["state"]).abs().max() < 0.03
    assert paths.log_steps(drawn[0]).sum().exp() == pytest.approx(
        KINDS[kind][1](model.state, drawn[0], *inputs.values())
    )


@pytest.mark.parametrize("kind", ["Independent", "Markov", *KINDS])
def test_infer_discrete_finds_the_likeliest_path(kind):
    if kind in KINDS:
        model, clips = model_of(kind)
    else:
        model = toy("audio", getattr(pav, kind))
        clips = [model.simulate(length, length) for length in LENGTHS]
    posterior = model.infer(data := model.frames(clips))
    expected = posterior.probs["state"].argmax(1)
    if kind != "Independent":
        expected = model.state.paths(
            LENGTHS, posterior.beliefs["state"].evidence, **model.inputs_of("state", data)
        ).mode
    program = infer_discrete(config_enumerate(model.model), first_available_dim=-2, temperature=0)
    assert torch.equal(program(data)["state"], expected)
    assert torch.equal(pyro.poutine.trace(program).get_trace(data).nodes["state"]["value"], expected)
    assert elbo(model, data, lambda data: None) == pytest.approx(total_bound(model, data))


def test_durations_are_recovered():
    truth = pav.Coupled(pav.SemiMarkov(2, 6), level=pav.Features(1))
    ends = torch.tensor([[0.01, 0.01, 0.95, 0.9, 0.9, 0.9], [0.01, 0.01, 0.01, 0.01, 0.95, 0.9]])
    truth.state.hazards, truth.level.mean = torch.stack([ends, 1 - ends], -1), torch.tensor([[-2.0], [2.0]])
    model = pav.fit(pav.Coupled(pav.SemiMarkov(2, 6), level=pav.Features(1)), truth.simulate(2000, 0)).model
    found = model.state.durations[model.level.mean[:, 0].argsort()]
    assert (found - truth.state.durations).abs().max() < 0.06


def test_what_drives_the_transitions_is_recovered():
    truth = pav.Coupled(Driven(2), level=pav.Features(1))
    truth.state.pull, truth.level.mean = torch.tensor([-1.0, 1.0]), torch.tensor([[-2.0], [2.0]])
    with seeded(0):
        clip = truth.simulate(800, inputs={"push": torch.randn(800)})
    model = pav.fit(pav.Coupled(Driven(2), level=pav.Features(1)), clip, passes=25, learning_rate=1.0).model
    assert model.state.pull[model.level.mean[:, 0].argsort()].diff().item() == pytest.approx(2, abs=0.4)


def two_faces():
    lips = {name: pav.Lips(2, (2, 3), 1).on(name.removesuffix("_lips")) for name in ("left_lips", "right_lips")}
    return scrambled(pav.Coupled(pav.Factorial(left=pav.Markov(2), right=pav.Markov(3)), audio=pav.Speech(3), **lips))


def test_two_lips_each_follow_a_chain_and_a_file_keeps_that(tmp_path):
    model = two_faces()
    report = pav.check(model)
    assert report, report
    fit = pav.fit(model, clip := model.simulate(40, 0), passes=2, initialise=True)
    assert set(fit.posterior.probs) == {"state", "left_lips.shift", "right_lips.shift"}
    assert (len(model.left_lips.factor_mean), len(model.right_lips.factor_mean)) == (2, 3)
    pav.save_model(model, tmp_path / "two.safetensors")
    assert pav.load_model(tmp_path / "two.safetensors").infer(clip).bound == pytest.approx(model.infer(clip).bound)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pav.Coupled(pav.Markov(2), level=pav.Features(1).on("left")), "chains are: none"),
        (lambda: pav.Factorial(left=pav.Markov(2), right=pav.SemiMarkov(2)), "no inputs or durations"),
        (lambda: pav.Coupled(pav.Chain(2), level=pav.Features(1)).simulate(), "must define log_transitions"),
        (lambda: type("Raw", (pav.Chain,), {"log_transitions": lambda _: torch.eye(2)})(2).paths([3]), "sum to one"),
        (lambda: pav.Coupled(pav.LinearGaussian(2), level=pav.Features(1)), "takes a state"),
        (lambda: pav.Coupled(Driven(2), level=pav.Features(1)).simulate(), "simulating needs inputs"),
        (lambda: model_of("driven")[0].infer({"level": torch.ones(2, 2)}), "needs the input 'push'"),
        (lambda: model_of("driven")[0].infer({"level": torch.ones(2, 2), "push": torch.nan}), "fill value"),
    ],
)
def test_what_cannot_be_is_refused_in_words(make, message):
    with pytest.raises(pav.InputError, match=message):
        make()
