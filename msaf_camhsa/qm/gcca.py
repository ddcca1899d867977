"""Generalised canonical correlation analysis (Carroll's MAXVAR form), fitted to one track."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .features import compute_principal_axes


def _whiten_view(view: np.ndarray, regularisation: float) -> np.ndarray:
    """Apply ZCA whitening to `view` (frames × dimensions), with a ridge of `regularisation` times its mean variance."""
    centred = view - view.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(view))
    # The ridge maps directions without variance, as in silence, to zero.
    deviations = np.sqrt(np.maximum(variances, 0) + regularisation * variances.mean() + 1e-10)
    # Rotating back cancels the signs of the eigenvectors, which differ between builds of LAPACK.
    return centred @ (axes / deviations @ axes.T)


def project_views(views: Sequence[np.ndarray], dimensions: int, *, regularisation: float = 1e-4) -> list[np.ndarray]:
    """Project each view (frames × its size) to the common space (frames × `dimensions`), by decreasing correlation."""
    view_sizes = [view.shape[1] for view in views]
    if not 1 <= dimensions <= min(view_sizes):
        raise InputError(f"GCCA of these views has 1 to {min(view_sizes)} dimensions, not {dimensions}")
    whitened_views = [_whiten_view(view, regularisation) for view in views]
    axes = compute_principal_axes(np.hstack(whitened_views), dimensions)
    projections = np.split(axes, np.cumsum(view_sizes)[:-1])
    return [len(views) ** 0.5 * view @ projection for view, projection in zip(whitened_views, projections, strict=True)]


def compute_gcca(views: Sequence[np.ndarray], dimensions: int, *, regularisation: float = 1e-4) -> np.ndarray:
    """Return the embedding (frames × `dimensions`), which is the mean of the projected views."""
    return np.mean(project_views(views, dimensions, regularisation=regularisation), axis=0)
