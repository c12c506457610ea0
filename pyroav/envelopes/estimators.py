"""Other ways from lips to an envelope. Each function learns from tokens and returns the estimator."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from pyroav import inference
from pyroav.envelopes.cepstra import Envelopes, envelope
from pyroav.envelopes.network import HIDDEN
from pyroav.envelopes.tokens import IMAGE_SIZE, NEIGHBOURS, REACH, Tokens
from pyroav.media.front_end import DEFAULT_FRONT_END
from pyroav.parts import Coupled

Estimator = Callable[[Tokens], Envelopes]

COUPLED_PASSES = 20

# Chosen by cross-validation on the enrolment takes of one GRID talker.
_COMPONENTS = 60
_POSE_REMOVED = 0.8  # of a window's mean image, which holds the pose and the light as well as the vowel
_RIDGE = 0.2
_KERNEL_SCALE = 0.6
_SHARPNESS = 12.0


def mean_envelope(train: Tokens) -> Estimator:
    """What can be had without looking."""
    return lambda tokens: np.tile(train.envelopes.mean(0), (len(tokens), 1))


def nearest_neighbours(train: Tokens, k: int) -> Estimator:
    """The mean envelope of the k stored images that correlate best."""
    fitted = KNeighborsRegressor(k, metric="correlation", algorithm="brute").fit(train.images, train.envelopes)
    return lambda tokens: fitted.predict(tokens.images)


def principal_components(train: Tokens) -> Estimator:
    """Least squares from as many principal components as the network has hidden units."""
    fitted = make_pipeline(PCA(HIDDEN, svd_solver="full"), LinearRegression()).fit(train.images, train.envelopes)
    return lambda tokens: fitted.predict(tokens.images)


def coupled(train: Tokens, model: Coupled, seed: int = 0) -> Estimator:
    """Fit `model` in place to the tokens' frames. The lips alone then weigh the envelopes of its states."""
    frames = {"audio": np.concatenate(train.spectra), "video": np.concatenate(train.crops)}
    inference.fit(model, frames, passes=COUPLED_PASSES, seed=seed, progress=False)
    variance = torch.as_tensor(model.streams["audio"].variance).detach().cpu().numpy()
    states = envelope(variance, DEFAULT_FRONT_END.sample_rate)

    def estimate(tokens: Tokens) -> Envelopes:
        return model.infer({"video": tokens.crops[:, NEIGHBOURS.index(0)]}).probs["state"].cpu().numpy() @ states

    return estimate


def motion_regression(train: Tokens) -> Estimator:
    """Kernel regression from a quarter of a second of lips. Like the paper's estimators, it sees no labels."""
    return _regress_on_motion(train, train.nearby_envelopes)


def motion_mixture(train: Tokens) -> Estimator:
    """The vowels' mean envelopes, weighted by how well each vowel fits a quarter of a second of lips."""
    is_vowel = (train.vowels[:, None] == np.unique(train.vowels)).astype(float)
    means = is_vowel.T @ train.nearby_envelopes.mean(1) / is_vowel.sum(0)[:, None]
    scores = _regress_on_motion(train, is_vowel[:, None].repeat(len(NEIGHBOURS), 1))
    return lambda tokens: softmax(_SHARPNESS * scores(tokens), axis=1) @ means


def _regress_on_motion(train: Tokens, targets: np.ndarray) -> Callable[[Tokens], np.ndarray]:
    """Every neighbouring frame is a further example, so `targets` is [tokens, neighbours, outputs]."""
    span = REACH - max(NEIGHBOURS)
    steps = REACH + np.arange(-span, span + 1, 2)  # a picture lasts two frames

    def blurred(tokens: Tokens) -> np.ndarray:
        images = tokens.nearby_images
        return gaussian_filter(images.reshape(-1, *IMAGE_SIZE), 1, axes=(1, 2)).reshape(images.shape)

    sample = np.concatenate(blurred(train)[:, steps[::3]])
    basis = PCA(min(_COMPONENTS, len(sample)), random_state=0).fit(sample)
    half_whitened = basis.components_.T / (basis.explained_variance_ + 1e-6) ** 0.25

    def features(tokens: Tokens, offsets: tuple[int, ...]) -> np.ndarray:
        windows = ((blurred(tokens) - basis.mean_) @ half_whitened)[:, np.add.outer(offsets, steps)]
        return (windows - _POSE_REMOVED * windows.mean(2, keepdims=True)).reshape(len(tokens) * len(offsets), -1)

    inputs, outputs = features(train, NEIGHBOURS).astype(float), np.concatenate(targets)
    kernel = KernelRidge(alpha=_RIDGE, kernel="rbf", gamma=_KERNEL_SCALE / (inputs.var(0).sum() + 1e-6))
    kernel.fit(inputs, outputs - outputs.mean(0))
    return lambda tokens: kernel.predict(features(tokens, (0,))) + outputs.mean(0)
