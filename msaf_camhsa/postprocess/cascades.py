"""The paper's cascades: clustering that is done on the learned features after training, in place of the unfolded EM."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.sparse.csgraph
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import kneighbors_graph

from ..features.spectra import normalize_rows
from ..model.predictions import SongPredictions

_MIN_FRAMES = 24  # a shorter track is one class
_MAX_FRAMES = 1280
_SMOOTHING_FRAMES = 9
_SPECTRAL_CLASSES = (4, 9)  # for sections and phrases
_MAX_CLASSES = (7, 18)

# Takes frames × dimensions features, a level and a number of classes or None; gives frames × classes posteriors.
Clusterer = Callable[[np.ndarray, int, int | None], np.ndarray]


def _cluster_laplacian(recurrence: np.ndarray, features: np.ndarray, n_classes: int) -> np.ndarray:
    """Run k-means on the eigenvectors of a recurrence graph balanced with a path graph (McFee & Ellis 2014)."""
    import librosa

    diagonals = librosa.segment.timelag_filter(scipy.ndimage.median_filter)(recurrence, size=(1, _SMOOTHING_FRAMES))
    diagonals = np.maximum(diagonals, diagonals.T)
    steps = (np.diff(features, axis=0) ** 2).sum(axis=1)
    links = np.exp(-steps / (np.median(steps) + 1e-9)) + 1e-3
    path = np.diag(links, 1) + np.diag(links, -1)
    path_degree = path.sum(axis=1)
    degree = path_degree + diagonals.sum(axis=1)
    balance = path_degree @ degree / (degree @ degree)
    path_weight = 1 - balance if balance < 1 else 1
    laplacian = scipy.sparse.csgraph.laplacian(balance * diagonals + path_weight * path, normed=True)
    vectors = scipy.linalg.eigh(laplacian, subset_by_index=(0, n_classes - 1))[1]
    points = normalize_rows(scipy.ndimage.median_filter(vectors, size=(_SMOOTHING_FRAMES, 1)))
    return np.eye(n_classes)[KMeans(n_classes, n_init=3, random_state=0).fit_predict(points)]


def cluster_spectrally(features: np.ndarray, level: int, n_classes: int | None) -> np.ndarray:
    """Cluster the graph of mutual nearest neighbours."""
    distances = kneighbors_graph(normalize_rows(features), len(features) // 6, mode="distance")
    distances.data = np.exp(-distances.data / (np.median(distances.data) + 1e-9))
    recurrence = distances.minimum(distances.T).toarray()
    return _cluster_laplacian(recurrence, features, n_classes or _SPECTRAL_CLASSES[level])


def cluster_oracle_symbols(features: np.ndarray, level: int, n_classes: int | None) -> np.ndarray:
    """Cluster the recurrence graph of a variable Markov oracle's symbols (Wang & Mysore 2016)."""
    import vmo

    directions = normalize_rows(features)
    size = features.shape[1]
    threshold = vmo.find_threshold(directions, r=(0.2, 0.9, 0.3), dim=size)[0][1]  # by information rate
    symbols = np.array(vmo.build_oracle(directions, flag="a", threshold=threshold, dim=size).data[1:])
    recurrence = (symbols[:, None] == symbols).astype(float)
    return _cluster_laplacian(recurrence, features, n_classes or _SPECTRAL_CLASSES[level])


def fit_mixture(features: np.ndarray, level: int, n_classes: int | None) -> np.ndarray:
    """Fit a diagonal Gaussian mixture to convergence. Without `n_classes`, BIC chooses their number."""
    floor = 0.5 * float(features.var(axis=0).mean()) + 1e-6
    best = None
    for count in [n_classes] if n_classes else range(1, _MAX_CLASSES[level] + 1):
        model = GaussianMixture(count, covariance_type="diag", reg_covar=floor, init_params="k-means++", random_state=0)
        criterion = model.fit(features).bic(features)
        if best is None or criterion < best[0]:
            best = criterion, model
        elif count >= best[1].n_components + 3:
            break
    assert best is not None
    return best[1].predict_proba(features)


def compute_cascade_posteriors(
    song: SongPredictions, level: int, clusterer: Clusterer, classes: Sequence[int | None]
) -> np.ndarray:
    """Return frames × classes posteriors. A long song is subsampled, since graphs grow quadratically."""
    stride = -(-song.n_frames // _MAX_FRAMES)
    features = song.embeddings[level, ::stride].astype(float)
    n_classes = classes[level]
    if len(features) < _MIN_FRAMES:
        return np.ones((song.n_frames, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a drone has fewer distinct frames than classes
        posteriors = clusterer(features, level, n_classes and min(n_classes, len(features)))
    return posteriors.repeat(stride, axis=0)[: song.n_frames]
