"""A newcomer's first stream, and the slips that they make in it."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroParam

import pyroav as pav
from pyroav.inference.checks import findings


class Counts(pav.Stream):
    def declare(self, states):
        self.rate = PyroParam(torch.linspace(10, 100, states), dist.constraints.positive)

    def model(self, observed, state):
        gain = pyro.sample("gain", dist.Gamma(5.0, 5.0))
        return pyro.sample("observed", dist.Poisson(self.rate[state] * gain), obs=observed)

    def guide(self, observed, state):
        pyro.sample("gain", dist.Gamma(5 + observed, 5 + self.rate[state]))

    def evidence(self, observed):
        return dist.GammaPoisson(5.0, 5 / self.rate).log_prob(observed[:, None])


def centred(self, observed, state):
    pyro.sample("gain", dist.Gamma(5.0, 5.0))
    level = 0 if observed is None else observed.roll(1)
    return pyro.sample("observed", dist.Poisson(self.rate[state] + level), obs=observed)


def with_a_param(self, observed, state):
    pyro.param("stray", torch.ones(()))
    return Counts.model(self, observed, state)


def with_a_plate(self, observed, state):
    with pyro.plate("talkers", 2, dim=-2):
        pyro.sample("offset", dist.Normal(0.0, 1.0))
    return Counts.model(self, observed, state)


def build(**methods):
    return pav.Coupled(pav.Independent(3), counts=type("Slip", (Counts,), methods)())


def test_plain_numbers_in_a_prior_pass_the_check():
    report = pav.check(build())
    assert report, report
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(
    ("methods", "shape", "message"),
    [
        ({"guide": lambda self, observed, state: pyro.sample("gian", dist.Gamma(1.0, 1.0))}, (30,), "gian: the guide"),
        ({"model": centred}, (30,), "depend on each other"),
        ({"model": with_a_param}, (30,), "pyro.param would never be learned"),
        ({"model": with_a_plate}, (30,), "opens? no (other|plate)"),
        ({"model": lambda self, observed, state: Counts.model(self, observed, int(state))}, (30,), "leading axes"),
        ({"model": lambda self, observed, state: Counts.model(self, None, state)}, (30,), "pass obs=observed"),
        ({"evidence": lambda self, observed: Counts.evidence(self, observed).T}, (30,), r"\[frames, states\]"),
        ({}, (30, 1), r"are \[7, 1\], but its model draws \[7\]"),
    ],
)
def test_fit_refuses_a_broken_program(methods, shape, message):
    with pytest.raises(pav.InputError, match=message):
        pav.fit(build(**methods), {"counts": torch.arange(30.0).reshape(shape)}, passes=1)


def test_check_fails_a_stream_whose_frames_depend_on_each_other():
    assert "depend on each other" in pav.check(build(model=centred)).failures[0].detail


def test_slips_in_making_a_stream_are_named():
    with pytest.raises(pav.InputError, match=r"Slip.__init__ must call super"):
        build(__init__=lambda self: None)
    with pytest.raises(pav.InputError, match=r"counts.prior hides a method"):
        build(declare=lambda self, states: setattr(self, "prior", dist.Normal(0.0, 1.0)))
    with pytest.raises(pav.InputError, match="for a global variable assign PyroSample"):
        build(declare=lambda self, states: pyro.sample("offset", dist.Normal(0.0, 1.0)))
    with pytest.raises(pav.InputError, match=r"counts.rate would never be learned"):
        build(declare=lambda self, states: setattr(self, "rate", torch.ones(states, requires_grad=True)))


def test_check_reports_a_model_that_raises_or_returns_nothing():
    (failure,) = pav.check(build(model=lambda self, observed, state: self.rte)).failures
    assert "AttributeError" in failure.detail and "rte" in failure.detail
    silent = type("Silent", (Counts,), {"model": lambda self, observed, state: None})
    (failure,) = pav.check(pav.Coupled(pav.Independent(3), audio=pav.Speech(4), counts=silent())).failures
    assert "must return" in failure.detail


def test_pyroav_installed_beside_pyro_is_not_taken_for_it():
    assert not f"{pyro.__path__[0]}av/errors.py".startswith(findings._LIBRARIES)
    assert pyro.__file__.startswith(findings._LIBRARIES)


def test_a_model_s_file_can_import_its_neighbour(tmp_path):
    (tmp_path / "my_sizes.py").write_text("STATES = 5")
    code = (
        "import pyroav as pav, my_sizes\nbuild = lambda: pav.Coupled(pav.Markov(my_sizes.STATES), audio=pav.Speech())"
    )
    (tmp_path / "mine.py").write_text(code)
    assert pav.build_model(tmp_path / "mine.py").state.size == 5
