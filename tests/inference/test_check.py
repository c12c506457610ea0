"""`check` passes correct models, and names the part and parameter of every planted fault."""

import copy

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints
from pyro.nn import PyroParam

import pyroav as pav
from pyroav.cli import run
from pyroav.distributions import ComplexNormal, chains, power
from pyroav.inference.checks.sampling import bias
from pyroav.parts.coupled import seeded


def audio(stream=pav.Speech, state=pav.Independent):
    return pav.Coupled(state(3), audio=stream(bins=9))


def video(stream=pav.Lips):
    return pav.Coupled(pav.Independent(3), video=stream(factors=2, size=(4, 5), max_shift=1))


def coupled(state=pav.Independent):
    return pav.Coupled(state(3), audio=pav.Speech(bins=9), video=pav.Lips(factors=2, size=(4, 5), max_shift=1))


def failures(report):
    return {(finding.check, finding.subject) for finding in report.failures}


class UnweightedVariance(pav.Speech):
    """Equation 11 as printed: a plain mean over the frames, without q(s)."""

    def statistics(self, summary, belief):
        flat = belief.sum(1, keepdim=True).expand_as(belief)
        return super().statistics(summary, belief) | {
            "flat": super().statistics(summary, flat)["clean"],
            "frames": belief.sum(),
        }

    def update(self, statistics):
        super().update(statistics)
        self.variance = statistics["flat"] / statistics["frames"]


class NoSquaredGain(pav.Speech):
    """Equation 12 as printed."""

    def update(self, statistics):
        super().update(statistics)
        left = statistics["heard"] - 2 * self.gain * statistics["cross"] + statistics["clean"].sum(0)
        self.noise_variance = left / statistics["counts"].sum()


class UnweightedFactors(pav.Lips):
    """Equation 16 as printed."""

    def statistics(self, summary, belief):
        flat = super().statistics(summary, belief.sum(1, keepdim=True).expand_as(belief))["factor_moments"]
        return super().statistics(summary, belief) | {"flat": flat}

    def update(self, statistics):
        super().update(statistics)
        self.factor_mean = statistics["flat"][:, -1, :-1] / statistics["flat"][:, -1, -1:]


class NoPixelUpdate(pav.Lips):
    """The paper gives no update for lambda."""

    def update(self, statistics):
        before = self.unconstrained("pixel_variance").clone()
        super().update(statistics)
        self.unconstrained("pixel_variance").copy_(before)


class NoProbsUpdate(pav.Independent):
    """Nor for pi."""

    def update(self, statistics):
        pass


class TooNarrow(pav.Speech):
    """A guide with half the right variance, and the evidence that truly goes with it."""

    def clean_posterior(self, variance):
        wiener, spread = super().clean_posterior(variance)
        return wiener, spread / 2

    def evidence(self, summary):
        return super().evidence(summary) - self.bins * (torch.tensor(2.0).double().log() - 0.5)


class OffCentre(pav.Speech):
    """The same, with the guide's mean a tenth too small."""

    def clean_posterior(self, variance):
        wiener, spread = super().clean_posterior(variance)
        return 0.9 * wiener, spread

    def evidence(self, summary):
        wiener, spread = super().clean_posterior(self.variance)
        return super().evidence(summary) - summary.power @ ((0.1 * wiener) ** 2 / spread).T


class NoConstant(pav.Speech):
    def evidence(self, summary):
        return super().evidence(summary) + 1e-4


class MeanStatistics(pav.Speech):
    def statistics(self, summary, belief):
        return {name: value / len(belief) for name, value in super().statistics(summary, belief).items()}


class EstimateWithoutGain(pav.Speech):
    def estimate(self, summary, belief):
        return super().estimate(summary, belief) / self.gain


class CollapsedVariance(pav.Speech):
    """A sign error, which the floor would hide from a test that ignored floored elements."""

    def update(self, statistics):
        super().update(statistics)
        self.variance = -self.variance


class StaleMean(pav.Lips):
    """Right for each parameter alone, but the variance is taken about the mean from before the update."""

    def statistics(self, summary, belief):
        return super().statistics(summary, belief) | {"old": belief.sum(0)[:, None] * self.factor_mean}

    def update(self, statistics):
        super().update(statistics)
        old = statistics["old"] / statistics["factor_moments"][:, -1, -1:]
        self.factor_variance = self.factor_variance + (self.factor_mean - old) ** 2


class NoScatter(pav.Lips):
    """Right whenever the shift is certain."""

    def summarise(self, observed, **beliefs):
        summary = super().summarise(observed, **beliefs)
        return summary._replace(scatter=0 * summary.scatter)


class NoBackgroundInShift(pav.Lips):
    def evidence_for(self, name, observed, summary, belief):
        return super().evidence_for(name, observed, summary, belief) - self._uncovering(observed)


class Backwards(pav.Markov):
    def update(self, statistics):
        counts = statistics["counts"]
        super().update({"counts": torch.cat([counts[:1], counts[1:].T])})


class Filtered(pav.Markov):
    def posterior(self, evidence, lengths):
        right = super().posterior(evidence, lengths)
        filtered = chains.smooth(self.paths(lengths).chain, evidence).log_filtered
        return right._replace(log_probs=filtered, probs=filtered.exp())


class IndependentPairs(pav.Markov):
    def posterior(self, evidence, lengths):
        right = super().posterior(evidence, lengths)
        moves = sum(clip[:-1].T @ clip[1:] for clip in right.probs.split(list(lengths)))
        return right._replace(counts=torch.cat([right.counts[:1], moves]))


FAULTS = [
    (audio(UnweightedVariance), "M-step", "audio.variance"),
    (audio(NoSquaredGain), "M-step", "audio.noise_variance"),
    (video(UnweightedFactors), "M-step", "video.factor_mean"),
    (video(NoPixelUpdate), "M-step", "video.pixel_variance"),
    (audio(state=NoProbsUpdate), "M-step", "state.probs"),
    (audio(CollapsedVariance), "M-step", "audio.variance"),
    (video(StaleMean), "M-step", "video"),
    (audio(state=Backwards), "M-step", "state.transitions"),
    (audio(TooNarrow), "E-step", "audio.clean"),
    (audio(OffCentre), "E-step", "audio.clean"),
    (audio(state=Filtered), "E-step", "state"),
    (audio(state=IndependentPairs), "E-step", "state"),
    (video(NoBackgroundInShift), "E-step", "video.shift"),
    (audio(NoConstant), "evidence", "audio"),
    (video(NoScatter), "evidence", "video"),
    (audio(MeanStatistics), "statistics", "audio"),
    (audio(EstimateWithoutGain), "estimate", "audio"),
]


def _fault_name(case):
    return next(type(part).__name__ for part in case[0].children() if type(part).__module__ == __name__)


@pytest.mark.parametrize(("model", "check", "subject"), FAULTS, ids=map(_fault_name, FAULTS))
def test_a_planted_fault_is_named(model, check, subject):
    report = pav.check(model)
    assert not report
    assert (check, subject) in failures(report)
    assert {name.split(".")[0] for _, name in failures(report)} <= {subject.split(".")[0], "model", "shift"}
    if check == "M-step":
        assert {name for title, name in failures(report) if title == check} == {subject}


def test_a_consistently_wrong_guide_still_matches_its_evidence():
    assert not {("evidence", "audio"), ("ELBO", "model")} & failures(pav.check(audio(TooNarrow)))


def test_a_wrong_update_lowers_the_bound_and_a_wrong_evidence_misses_the_elbo():
    assert ("monotonicity", "audio") in failures(pav.check(audio(CollapsedVariance)))
    assert ("ELBO", "model") in failures(pav.check(audio(NoConstant)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("state", [pav.Independent, pav.Markov])
def test_correct_models_pass(state, seed):
    report = pav.check(model := coupled(state), seed=seed)
    assert report, report
    assert [(finding.check, finding.subject) for finding in report.skipped] == [("estimate", "video")]
    assert set(model.trainable) <= {finding.subject for finding in report.findings}


def test_a_fitted_model_is_checked_on_its_data_and_left_alone():
    model = coupled(pav.Markov)
    clips = [{"audio": model.simulate(30, seed=0)["audio"]}, {"video": model.simulate(12, seed=1)["video"]}]
    pav.fit(model, clips, passes=3, progress=False)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    report = pav.check(model, clips)
    assert report, report
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [stream.weight for stream in model.streams.values()] == [1, 1]
    assert torch.equal(torch.get_rng_state(), generator)


def test_silence_raises_no_false_alarm():
    report = pav.check(audio(), {"audio": torch.zeros(20, 9, dtype=torch.cfloat)})
    assert report, report


class Level(pav.Stream):
    """A stream with no closed form."""

    def declare(self, states):
        self.centre = PyroParam(torch.arange(states).float())
        self.spread = PyroParam(torch.tensor(1.0), constraints.positive)

    def model(self, observed, state):
        level = pyro.sample("level", dist.Normal(self.centre[state], self.spread))
        return pyro.sample("observed", dist.Normal(level, 1.0), obs=observed)

    def guide(self, summary, state):
        pyro.sample("level", dist.Normal((self.centre[state] + summary) / 2, self.spread))


class Misnamed(Level):
    def guide(self, summary, state):
        pyro.sample("levels", dist.Normal(summary, 1.0))


class NoGradient(Level):
    def guide(self, summary, state):
        pyro.sample("level", dist.Normal(summary, 1 + (0 * self.spread).sqrt()))


class NoEvent(pav.Speech):
    def guide(self, summary, state):
        pyro.sample("clean", ComplexNormal(summary.spectrum, power(summary.spectrum)))


def test_a_stream_without_closed_forms_is_listed_as_skipped():
    report = pav.check(pav.Coupled(pav.Independent(3), audio=pav.Speech(bins=4), level=Level()))
    assert report, report
    assert {"evidence", "E-step", "M-step"} <= {f.check for f in report.skipped if f.subject == "level"}
    assert ("program", "level", "passed") in [finding[:3] for finding in report.findings]


@pytest.mark.parametrize(
    ("stream", "subject"), [(Misnamed(), "extra.levels"), (NoGradient(), "extra.spread"), (NoEvent(bins=4), "extra")]
)
def test_a_broken_program_is_named(stream, subject):
    assert ("program", subject) in failures(pav.check(pav.Coupled(pav.Independent(3), extra=stream)))


def test_the_sampling_test_keeps_quiet_on_noise_and_finds_a_bias_within_it():
    with seeded(0):
        assert not any(bias(lambda: torch.randn(50) ** 3, 0.0).significant for _ in range(300))
        assert all(bias(lambda: torch.randn(50) + 1, 0.0).significant for _ in range(20))


def test_the_command_exits_non_zero_on_a_failure(tmp_path, capsys):
    code = tmp_path / "model.py"
    template = "import pyroav as pav\nclass State(pav.Independent):\n    {}\n"
    template += "def build():\n    return pav.Coupled(State(2), audio=pav.Speech(bins=4))\n"
    code.write_text(template.format("pass"))
    assert run(["check", "--model", str(code)]) == 0
    assert "0 failed" in capsys.readouterr().out
    code.write_text(template.format("def update(self, statistics): pass"))
    assert run(["check", "--model", str(code)]) == 1
    assert capsys.readouterr().err == "pyroav: check failed: M-step of state.probs: update never sets it\n"
