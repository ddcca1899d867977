"""NNLS chroma (Mauch & Dixon 2010), on the scale of the McGill Billboard features.

`compute_log_frequency_spectra` works on one chunk at a time. `compute_nnls_chroma` needs a whole song's frames, to
estimate its tuning. Both take float32 NumPy arrays or torch tensors.
"""

import functools

import numpy as np

from .arrays import Array, create_zeros, get_namespace, to_device
from .spectra import EPSILON, FilterBank

SAMPLE_RATE = 11025
WINDOW = 4096
HOP = 1024
MIN_PEAK_MAGNITUDE = WINDOW / 8192  # a frame with a lower maximum counts as silent

_BIN_COUNT = 256  # three per semitone from MIDI 20
_NOTE_COUNT = 84  # from MIDI 21
_NOTE_BINS = 3 + 3 * np.arange(_NOTE_COUNT)
_FFT_BIN_COUNT = WINDOW // 3 + 2  # the FFT bins below the highest log-frequency bin
_MAX_ROLLOFF_BINS = 320  # FFT bins, up to 860 Hz
_ROLLOFF_RATIO = 0.01
_TUNING_BIN_COUNT = 162
_SOLVER_STEPS = 20
_CPU_FRAMES_PER_BATCH = 256  # keeps the solver's arrays in the CPU's cache


def _compute_raised_cosine(offset: np.ndarray, width: float) -> np.ndarray:
    return np.where(np.abs(offset) < width / 2, 0.5 + 0.5 * np.cos(2 * np.pi * offset / width), 0)


@functools.cache
def _build_log_frequency_bank() -> FilterBank:
    oversampling = 40
    position = np.arange(oversampling, oversampling * WINDOW // 3) / oversampling  # in FFT bins
    log_position = 36 * np.log2(position * SAMPLE_RATE / WINDOW / 440) + 3 * (69 - 20)
    weights = np.zeros((_FFT_BIN_COUNT, _BIN_COUNT))
    # Every frequency lies under the kernels of two FFT bins and two log-frequency bins.
    for fft_bin in (np.floor(position), np.floor(position) + 1):
        fft_kernel = _compute_raised_cosine(position - fft_bin, 2)
        for log_bin in (np.floor(log_position), np.floor(log_position) + 1):
            overlap = fft_kernel * _compute_raised_cosine(log_position - log_bin, 2) / position
            is_valid = (log_bin >= 0) & (log_bin < _BIN_COUNT)
            np.add.at(weights, (fft_bin[is_valid].astype(int), log_bin[is_valid].astype(int)), overlap[is_valid])
    return FilterBank(weights * 36 / np.log(2) / oversampling)


def compute_log_frequency_spectra(spectra: Array) -> Array:
    """Map frames × bins magnitudes to frames × 256 log-frequency bins, without the lowest 1% of each frame's energy.

    That energy is zeroed in `spectra` too.
    """
    energies = get_namespace(spectra).linalg.vecdot(spectra, spectra)
    cumulative_energies = (spectra[:, : _MAX_ROLLOFF_BINS + 2] ** 2).cumsum(1)[:, 2:]
    spectra[:, :_MAX_ROLLOFF_BINS] *= cumulative_energies >= _ROLLOFF_RATIO * energies[:, None]
    return _build_log_frequency_bank()(spectra)


def _estimate_tuning(log_spectra: Array) -> float:
    """Return the deviation from 440 Hz, in log-frequency bins."""
    semitone_profile = log_spectra[:, :_TUNING_BIN_COUNT].mean(0).reshape(-1, 3).sum(0)
    return float(-3 * np.angle(np.fft.fft(semitone_profile.tolist())[1]) / (2 * np.pi))


def _shift_bins(log_spectra: Array, shift: float) -> Array:
    """Shift down by up to 1.5 bins either way, with linear interpolation. The five outermost bins become zero."""
    whole_bins, fraction = divmod(shift, 1)
    start = 2 + int(whole_bins)
    end = start + _BIN_COUNT - 5
    shifted = create_zeros(log_spectra.shape, log_spectra)
    shifted[:, 2:-3] = (1 - fraction) * log_spectra[:, start:end] + fraction * log_spectra[:, start + 1 : end + 1]
    return shifted


@functools.cache
def _build_running_mean_bank() -> FilterBank:
    window = np.hamming(19)
    weights = np.zeros((_BIN_COUNT, _BIN_COUNT))
    for index, centre in enumerate(np.clip(np.arange(_BIN_COUNT), 9, _BIN_COUNT - 10)):
        weights[centre - 9 : centre + 10, index] = window / window.sum()
    return FilterBank(weights, bands_per_group=32)


def _whiten_spectra(log_spectra: Array) -> Array:
    """Standardise each bin against its neighbours, and keep the positive part."""
    running_mean = _build_running_mean_bank()
    deviations = log_spectra - running_mean(log_spectra)
    return deviations.clip(min=0) / get_namespace(log_spectra).sqrt(running_mean(deviations**2) + EPSILON)


@functools.cache
def build_note_templates() -> np.ndarray:
    """Return each note's expected whitened spectrum, as 256 bins × 84 notes."""
    harmonics = np.arange(1, 21)
    centres = _NOTE_BINS[:, None] + 36 * np.log2(harmonics)
    peaks = _compute_raised_cosine(np.arange(_BIN_COUNT)[:, None, None] - centres, 3)
    return (peaks @ 0.7 ** (harmonics - 1)).astype(np.float32)


@functools.cache
def _build_gradient_step() -> tuple[np.ndarray, np.ndarray]:
    """Return `transition` and `projection`, where a gradient step is `notes @ transition + spectra @ projection`."""
    templates = build_note_templates()
    gram = templates.T @ templates
    step_size = 1 / np.linalg.eigvalsh(gram)[-1]
    return np.eye(_NOTE_COUNT, dtype=np.float32) - step_size * gram, step_size * templates


def solve_note_activations(whitened: Array) -> Array:
    """Solve non-negative least squares by accelerated projected gradient, from frames × 256 to frames × 84 notes."""
    xp = get_namespace(whitened)
    transition, projection = (to_device(matrix, whitened) for matrix in _build_gradient_step())
    is_present = whitened[:, 2:-2:3] + whitened[:, 3:-1:3] + whitened[:, 4::3] > 0
    # An absent note's bias makes it negative at every step, so the projection keeps it at zero.
    bias = xp.where(is_present, whitened @ projection, -1e6)
    zeros = xp.zeros_like(bias)  # `maximum` is faster with an array than with a scalar
    notes = xp.maximum(bias, zeros)
    previous_notes = xp.zeros_like(bias)
    for step in range(_SOLVER_STEPS - 1):
        # Nesterov's extrapolation, notes + momentum * (notes - previous_notes), in place and up to a factor.
        momentum = step / (step + 3)
        extrapolated = previous_notes
        extrapolated *= -momentum / (1 + momentum)
        extrapolated += notes
        previous_notes = notes
        notes = extrapolated @ ((1 + momentum) * transition)
        notes += bias
        xp.maximum(notes, zeros, out=notes)
    return notes


@functools.cache
def _build_chroma_weights() -> np.ndarray:
    """Return the 84 × 24 matrix that weights notes by register and sums their octaves."""
    position = np.arange(_NOTE_COUNT)[:, None] + 0.5
    bass_profile = np.where(position < 37, np.sin(np.pi * position / 37.35) ** 2, 0)
    treble_profile = np.sin(np.pi * position / _NOTE_COUNT) ** 2
    pitch_classes = np.tile(np.eye(12), (_NOTE_COUNT // 12, 1))
    return np.hstack([bass_profile * pitch_classes, treble_profile * pitch_classes]).astype(np.float32)


def compute_nnls_chroma(log_spectra: Array) -> Array:
    """Return frames × 24 chroma: twelve bass, then twelve treble pitch classes, each from A."""
    shift = _estimate_tuning(log_spectra)
    chroma_weights = to_device(_build_chroma_weights(), log_spectra)
    batch_size = _CPU_FRAMES_PER_BATCH if str(log_spectra.device) == "cpu" else len(log_spectra)
    batches = []
    for start in range(0, len(log_spectra), batch_size):
        whitened = _whiten_spectra(_shift_bins(log_spectra[start : start + batch_size], shift))
        batches.append(solve_note_activations(whitened) @ chroma_weights)
    return get_namespace(log_spectra).concatenate(batches)
