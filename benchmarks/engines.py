"""The speed of EM and of smoothing, beside other libraries: python benchmarks/engines.py DATA [TABLE ...]

DATA holds talkers/*/enrol-*.mkv. Every figure is the median of a few runs in a process of its own, after one run that
is not counted, so that neither starting nor compiling is timed.

The peers fit real Gaussians, so they are given magnitudes, and start from pyroav's variances with means of zero. A
real Gaussian's log density is then half that of the complex one, less a constant. With the stream's weight at a half,
all compute the same first E-step, and the run stops if their log likelihoods differ.
"""

import argparse
import math
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam

import pyroav as pav
from pyroav.distributions import MarkovChain
from pyroav.inference.corpus import Corpus
from pyroav.inference.passes import Position, em_passes
from pyroav.inference.start import initialise_from_sample
from pyroav.inference.survey import Survey
from pyroav.parts.coupled import seeded

STATES, FRAMES, CLIPS = 64, 15_000, 10
SMOOTHING_STATES, SMOOTHING_FRAMES = 128, 3000
LATENT, OBSERVED = 16, 16
SECONDS_EACH, MOST_RUNS = 2, 15


def started(spectrum, state, weight=0.5):
    model = pav.Coupled(state, audio=pav.Speech(weight=weight))
    corpus = Corpus(model, model.frames([{"audio": clip} for clip in spectrum.chunk(CLIPS)]))
    with seeded(0):
        initialise_from_sample(corpus)
    return model, corpus


@torch.no_grad()
def for_peers(spectrum, state):
    """Magnitudes, and the start: variances, then the state's probabilities."""
    model = started(spectrum, state)[0]
    variance = model.audio.variance + model.audio.noise_variance
    tables = (state.initial, state.transitions) if isinstance(state, pav.Markov) else (state.probs,)
    return [tensor.numpy() for tensor in (spectrum.abs(), variance, *tables)]


# Each of these takes a spectrum and yields after every unit of work. What it yields first is compared between them.


def pyroav_em(spectrum, state):
    model, corpus = started(spectrum, state(STATES))
    with model.frozen(model.environment):  # as `fit` holds it
        survey = Survey.fresh(corpus)
        yield survey.bound - math.log(2) * spectrum.shape[1] / 2
        yield from em_passes(Position(corpus, survey))


def sklearn_em(spectrum):
    from sklearn.mixture import GaussianMixture

    points, variance, probs = for_peers(spectrum, pav.Independent(STATES))
    peer = GaussianMixture(STATES, covariance_type="diag")
    peer.weights_, peer.means_, peer.precisions_cholesky_ = probs, 0 * variance, variance**-0.5
    while True:  # the loop inside `fit`, which would also validate the data and end with one more E-step
        score, log_probs = peer._e_step(points)
        peer._m_step(points, log_probs)
        yield score


def hmmlearn_em(spectrum):
    from hmmlearn.hmm import GaussianHMM

    points, variance, initial, transitions = for_peers(spectrum, pav.Markov(STATES))
    peer = GaussianHMM(STATES, "diag", n_iter=1, init_params="")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = initial, transitions, 0 * variance, variance
    while True:
        yield peer.fit(points, [len(points) // CLIPS] * CLIPS).monitor_.history[-1] / len(points)


def dynamax_em(spectrum):
    import jax
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    points, variance, initial, transitions = map(jax.numpy.asarray, for_peers(spectrum, pav.Markov(STATES)))
    peer = DiagonalGaussianHMM(STATES, points.shape[1])
    parameters, properties = peer.initialize(
        initial_probs=initial,
        transition_matrix=transitions,
        emission_means=0 * variance,
        emission_scale_diags=variance**0.5,
    )
    memory, clips = peer.initialize_m_step_state(parameters, properties), points.reshape(CLIPS, -1, points.shape[1])

    @jax.jit
    def step(parameters, clips):  # the step inside `fit_em`, which would compile it again at every call
        sums, scores = jax.vmap(partial(peer.e_step, parameters))(clips, None)
        return peer.m_step(parameters, properties, sums, memory)[0], scores.sum()

    while True:
        parameters, score = jax.block_until_ready(step(parameters, clips))
        yield float(score) / len(points)


def pomegranate_em(spectrum):
    from pomegranate.distributions import Normal
    from pomegranate.hmm import DenseHMM

    points, variance, initial, transitions = map(torch.from_numpy, for_peers(spectrum, pav.Markov(STATES)))
    clips = points.unflatten(0, (CLIPS, -1))
    states = [Normal(0 * row, row, "diag", check_data=False) for row in variance]
    peer = DenseHMM(states, transitions, initial, torch.full_like(initial, 1 / STATES), check_data=False)
    while True:
        score = peer.summarize(clips).sum() + CLIPS * math.log(STATES)  # less the cost of ending
        peer.from_summaries()
        yield float(score) / len(points)


class Projected(pav.Stream):
    """A linear dynamical system, as a user would write it. Its closed forms are derived."""

    def declare(self, states):
        self.latent = pav.LinearGaussian(LATENT, pseudocounts=0)
        self.loadings, self.mean = PyroParam(torch.eye(OBSERVED, LATENT)), PyroParam(torch.zeros(OBSERVED))
        self.covariance = PyroParam(torch.eye(OBSERVED), dist.constraints.positive_definite)

    def model(self, observed, state, latent):
        emission = dist.MultivariateNormal(latent @ self.loadings.T + self.mean, self.covariance)
        return pyro.sample("observed", emission, obs=observed)


def band_levels(spectrum):
    levels = torch.nn.functional.adaptive_avg_pool1d(spectrum.abs().square(), OBSERVED).add(1e-6).log()
    return (levels - levels.mean(0)) / levels.std(0)


def pyroav_kalman(spectrum, gaps=False):
    model, rows = pav.Coupled(pav.Independent(1), rows=Projected()), band_levels(spectrum)
    if gaps:
        rows[torch.rand(len(rows), generator=torch.Generator().manual_seed(0)) < 0.1] = torch.nan
    corpus = Corpus(model, model.frames({"rows": rows}))
    yield (survey := Survey.fresh(corpus)).bound
    yield from em_passes(Position(corpus, survey))


def dynamax_kalman(spectrum):
    import jax
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM

    peer, rows, eye = LinearGaussianSSM(LATENT, OBSERVED), jax.numpy.asarray(band_levels(spectrum)), jax.numpy.eye
    parameters, properties = peer.initialize(
        initial_mean=0 * eye(LATENT)[0],
        initial_covariance=eye(LATENT),
        dynamics_weights=0.9 * eye(LATENT),
        dynamics_covariance=0.19 * eye(LATENT),
        emission_weights=eye(OBSERVED, LATENT),
        emission_covariance=eye(OBSERVED),
    )

    @jax.jit
    def step(parameters, clips):
        sums, scores = jax.vmap(partial(peer.e_step, parameters))(clips, None)
        return peer.m_step(parameters, properties, sums, None)[0], scores.sum()

    while True:
        parameters, score = jax.block_until_ready(step(parameters, rows[None]))
        yield float(score) / len(rows)


@torch.no_grad()
def chain_of(spectrum):
    """A chain and its evidence, weighted as for listening. `DiscreteHMM` underflows at full weight."""
    state, part = pav.Markov(SMOOTHING_STATES), spectrum[:SMOOTHING_FRAMES]
    model = started(part, state, weight=pav.Speech().listening_weight)[0]
    evidence = model.infer({"audio": part}).beliefs["state"].evidence
    return state.log_probs("initial"), state.log_probs("transitions"), evidence


def by_pyroav(log_initial, log_transitions, evidence):
    first = (log_initial[:, None] + log_transitions).logsumexp(0)  # `DiscreteHMM` moves before its first frame
    return MarkovChain(first, log_transitions, [len(evidence)], evidence).smoothed.log_evidence.sum()


def by_pyro(log_initial, log_transitions, evidence):
    emissions = dist.Delta(torch.zeros_like(evidence), log_density=evidence)
    return dist.DiscreteHMM(log_initial, log_transitions, emissions).log_prob(evidence.new_zeros(len(evidence)))


def smoothing(chain, log_evidence):
    """The log evidence, and its gradient in the parameters and the evidence; the last is the smoothed marginals."""
    inputs = [tensor.requires_grad_() for tensor in chain]
    while True:
        score = log_evidence(*inputs)
        marginals = torch.autograd.grad(score, inputs)[-1]
        yield np.r_[score.item() / len(marginals), marginals.flatten()]


class Figures(NamedTuple):
    seconds: float
    megabytes: float  # what the work added to the process's peak
    answer: np.ndarray


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(work, file, clock):
    steps, before, times = work(torch.load(file)), peak_megabytes(), []
    answer = np.asarray(next(steps))
    while sum(times) < SECONDS_EACH and len(times) < MOST_RUNS:
        began = clock()
        next(steps)
        times.append(clock() - began)
    return Figures(statistics.median(times), peak_megabytes() - before, answer)


def apart(work, given, clock):
    # A fork server's children start with a peak of their own; spawned ones inherit this process's.
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        torch.save(given, file := Path(folder, "given.pt"))
        return pool.submit(measure, work, file, clock).result()


def row(work, peer, ours, theirs, unit, target):
    ratio = theirs / ours
    verdict = "yes" if ratio >= target else "**no**"
    print(f"| {work} | {peer} | {ours:,.1f} {unit} | {theirs:,.1f} {unit} | {ratio:.1f}x | {target}x | {verdict} |")


def race(work, peer, ours, theirs, target):
    np.testing.assert_allclose(ours.answer, theirs.answer, rtol=1e-4, atol=2e-3, err_msg=f"{peer} computes otherwise")
    row(work, peer, 1e3 * ours.seconds, 1e3 * theirs.seconds, "ms", target)


def mixture_rows(spectrum, run):
    ours = run(partial(pyroav_em, state=pav.Independent), spectrum)
    race("EM iteration, mixture", "scikit-learn", ours, run(sklearn_em, spectrum), 2)


def markov_rows(spectrum, run):
    ours = run(partial(pyroav_em, state=pav.Markov), spectrum)
    for peer, work, target in (
        ("hmmlearn", hmmlearn_em, 50),
        ("dynamax", dynamax_em, 2),
        ("pomegranate", pomegranate_em, 2),
    ):
        race("EM iteration, Markov", peer, ours, run(work, spectrum), target)


def kalman_rows(spectrum, run):
    theirs = run(dynamax_kalman, spectrum)
    race("EM iteration, linear dynamical system", "dynamax", run(pyroav_kalman, spectrum), theirs, 2)
    gappy = run(partial(pyroav_kalman, gaps=True), spectrum)
    row(
        "The same with a tenth of the frames missing",
        "dynamax, with none",
        1e3 * gappy.seconds,
        1e3 * theirs.seconds,
        "ms",
        2,
    )


def smoothing_rows(spectrum, run):
    chain = chain_of(spectrum)
    ours, theirs = (run(partial(smoothing, log_evidence=way), chain) for way in (by_pyroav, by_pyro))
    race("Smoothing and its gradient", "Pyro's `DiscreteHMM`", ours, theirs, 20)
    row("The same, peak memory", "Pyro's `DiscreteHMM`", ours.megabytes, theirs.megabytes, "MB", 10)


def scale_table(spectrum, run):
    print("\n| Work | Time | At ten times the frames | Ratio | Memory | At ten times the frames | Ratio |")
    print("|---|---|---|---|---|---|---|")
    *tables, evidence = chain_of(spectrum)
    spectra, chains = (spectrum, spectrum.tile(10, 1)), ((*tables, evidence), (*tables, evidence.tile(10, 1)))
    for name, work, sizes in (
        ("EM iteration, mixture", partial(pyroav_em, state=pav.Independent), spectra),
        ("EM iteration, Markov", partial(pyroav_em, state=pav.Markov), spectra),
        ("EM iteration, linear dynamical system", pyroav_kalman, spectra),
        ("Smoothing and its gradient", partial(smoothing, log_evidence=by_pyroav), chains),
    ):
        small, large = (run(work, given) for given in sizes)
        times = f"{1e3 * small.seconds:,.1f} ms | {1e3 * large.seconds:,.1f} ms | {large.seconds / small.seconds:.1f}x"
        sizes = f"{small.megabytes:,.0f} MB | {large.megabytes:,.0f} MB | {large.megabytes / small.megabytes:.1f}x"
        print(f"| {name} | {times} | {sizes} |")


TABLES = {
    "mixture": mixture_rows,
    "markov": markov_rows,
    "kalman": kalman_rows,
    "smoothing": smoothing_rows,
    "scale": scale_table,
}


def read_spectrum(data):
    """Enrolment takes end to end, repeated if they are too few, at unit power so that no peer's floor is reached."""
    takes = sorted(data.glob("talkers/*/enrol-*.mkv"))
    spectrum = torch.cat([pav.load(path, video=False).spectrum for path in takes])
    spectrum = spectrum[torch.arange(FRAMES) % len(spectrum)]
    return spectrum / spectrum.abs().square().mean(0).sqrt()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(TABLES)}; by default all")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a machine that is busy")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {min(unknown)!r}")
    spectrum = read_spectrum(arguments.data)
    run = partial(apart, clock=time.process_time if arguments.cpu_time else time.perf_counter)
    print(f"Threads: {torch.get_num_threads()}")
    if arguments.tables != ["scale"]:
        print("\n| Work | Peer | pyroav | The peer | Ratio | Target | Met |\n|---|---|---|---|---|---|---|")
    for name, table in TABLES.items():
        if name in (arguments.tables or TABLES):
            table(spectrum, run)


if __name__ == "__main__":
    main()
