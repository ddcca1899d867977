"""I-vectors (Dehak et al. 2011) of short windows of MFCC or constant-Q frames.

Shapes use N for windows, C for mixture components, D for projected dimensions and R for i-vector dimensions.
"""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..features.frames import compute_window_sums
from .features import N_COMPONENTS, compute_principal_axes, normalise_frames

_EXCERPT_FRAMES = 60  # consecutive frames that are sampled together
_MAX_EXCERPTS = 2000  # bounds the memory of fitting for any size of collection
_MAX_TRAINING_WINDOWS = 20000
_BATCH_SIZE = 256  # windows; a batch's statistics fit in the CPU cache
_EM_ITERATIONS = 10
_MIN_LOG_LIKELIHOOD = -60  # relative to the frame's maximum; subnormal numbers make arithmetic slow


@dataclass(frozen=True)
class BackgroundModel:
    """A PCA projection of the whole collection, and a diagonal Gaussian mixture (the UBM) in the projected space."""

    centre: np.ndarray
    axes: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def compute_statistics(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the Baum-Welch statistics of `windows` (N × frames × feature dimensions).

        Returns:
            The occupancies (N × C), and the centred sums (N × C·D) in units of the components' standard deviations.
        """
        points = (windows.reshape(-1, windows.shape[-1]) - self.centre) @ self.axes
        scores = (self.means / self.variances) @ points.T - (0.5 / self.variances) @ points.T**2
        offsets = np.log(self.weights) - 0.5 * (self.means**2 / self.variances + np.log(self.variances)).sum(axis=1)
        scores += offsets[:, None]
        likelihoods = np.exp(np.maximum(scores - scores.max(axis=0), _MIN_LOG_LIKELIHOOD))
        responsibilities = (likelihoods / likelihoods.sum(axis=0)).T.reshape(*windows.shape[:2], -1)
        occupancies = responsibilities.sum(axis=1)
        sums = responsibilities.mT @ points.reshape(*windows.shape[:2], -1)
        sums -= occupancies[..., None] * self.means
        sums /= np.sqrt(self.variances)
        return occupancies, sums.reshape(len(windows), -1)


@dataclass(frozen=True)
class IvectorModel:
    """`variability` is the total-variability matrix (C × D × R), in units of the components' standard deviations."""

    view: str
    window: int
    background: BackgroundModel
    variability: np.ndarray

    def extract(self, values: np.ndarray, window: int | None = None) -> np.ndarray:
        """Return the posterior mean of the factors (frames × R) in the window around each frame.

        Args:
            values: Frames × dimensions of the model's `view`.
            window: The window's length in frames. None uses the length that the model was trained with.
        """
        rank = self.variability.shape[-1]
        frame_occupancies = []
        frame_projections = []
        for batch in _split_batches(_preprocess_view(self.view, values)):
            occupancies, sums = self.background.compute_statistics(batch[:, None])
            frame_occupancies.append(occupancies)
            frame_projections.append(sums @ self.variability.reshape(-1, rank))
        window_occupancies = compute_window_sums(np.vstack(frame_occupancies), window or self.window)
        window_projections = compute_window_sums(np.vstack(frame_projections), window or self.window)
        batches = zip(_split_batches(window_occupancies), _split_batches(window_projections), strict=True)
        factors = [
            np.linalg.solve(_compute_precisions(self.variability, occupancies), projections[..., None])[..., 0]
            for occupancies, projections in batches
        ]
        return np.vstack(factors)


def _split_batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // _BATCH_SIZE)


def _preprocess_view(view: str, values: np.ndarray) -> np.ndarray:
    """Scale constant-Q frames to length 10, the scale of `reduce_cqt`. MFCCs are returned unchanged."""
    return 10 * normalise_frames(values) if view == "cqt" else values


def _compute_precisions(variability: np.ndarray, occupancies: np.ndarray) -> np.ndarray:
    """Return the factors' posterior precisions (N × R × R), given `occupancies` (N × C)."""
    return np.tensordot(occupancies, variability.mT @ variability, 1) + np.eye(variability.shape[-1])


def sample_excerpts(view: str, tracks: Iterable[np.ndarray]) -> np.ndarray:
    """Draw a bounded reservoir sample (excerpts × frames × dimensions), holding one track in memory at a time."""
    rng = np.random.default_rng(0)
    excerpts: list[np.ndarray] = []
    excerpt_count = 0
    for values in tracks:
        frames = _preprocess_view(view, values)
        for start in range(0, len(frames) - _EXCERPT_FRAMES + 1, _EXCERPT_FRAMES):
            excerpt = frames[start : start + _EXCERPT_FRAMES].copy()
            excerpt_count += 1
            if len(excerpts) < _MAX_EXCERPTS:
                excerpts.append(excerpt)
                continue
            index = rng.integers(excerpt_count)
            if index < _MAX_EXCERPTS:
                excerpts[index] = excerpt
    if len(excerpts) < 2:
        raise InputError("fitting i-vectors needs at least 24 s of audio, in tracks of 12 s or more")
    return np.array(excerpts)


def fit_background(excerpts: np.ndarray, n_components: int) -> BackgroundModel:
    """Fit the projection and a mixture of `n_components` Gaussians to the result of `sample_excerpts`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    frames = excerpts.reshape(-1, excerpts.shape[-1]).astype(float)
    centre = frames.mean(axis=0)
    axes = compute_principal_axes(frames, N_COMPONENTS)
    points = (frames - centre) @ axes
    min_variance = 1e-3 * points.var(axis=0).min() + 1e-9
    mixture = GaussianMixture(n_components, covariance_type="diag", reg_covar=min_variance, max_iter=30, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(points)
    return BackgroundModel(centre, axes, mixture.weights_, mixture.means_, mixture.covariances_)


def fit_variability(excerpts: np.ndarray, background: BackgroundModel, *, window: int, rank: int) -> np.ndarray:
    """Train the total-variability matrix (C × D × `rank`) by EM, on windows of `window` frames from `excerpts`."""
    _, n_frames, n_dimensions = excerpts.shape
    if not 1 <= window <= n_frames:
        raise InputError(f"the i-vector window must be 1 to {n_frames} frames, not {window}")
    windows = excerpts[:, : n_frames // window * window].reshape(-1, window, n_dimensions)
    windows = windows[:: math.ceil(len(windows) / _MAX_TRAINING_WINDOWS)]
    statistics = [background.compute_statistics(batch) for batch in _split_batches(windows)]
    variability = np.random.default_rng(0).normal(0, 0.1, (*background.means.shape, rank))
    for _ in range(_EM_ITERATIONS):
        second_moments = np.zeros((len(variability), rank, rank))
        cross_moments = np.zeros_like(variability)
        prior_covariance = np.zeros((rank, rank))
        for occupancies, sums in statistics:
            covariances = np.linalg.inv(_compute_precisions(variability, occupancies))
            factors = np.matvec(covariances, sums @ variability.reshape(-1, rank))
            moments = covariances + factors[:, :, None] * factors[:, None]
            second_moments += np.tensordot(occupancies.T, moments, 1)
            cross_moments += (sums.T @ factors).reshape(variability.shape)
            prior_covariance += moments.sum(axis=0) / len(windows)
        variability = cross_moments @ np.linalg.inv(second_moments + 1e-6 * np.eye(rank))
        variability = variability @ np.linalg.cholesky(prior_covariance)  # minimum divergence, for faster convergence
    return variability
