"""Moves a splice by a few milliseconds, so that the waveforms on its two sides are in phase."""

from dataclasses import dataclass

import numpy as np

from ..audio.source import Audio
from ..features.frames import compute_window_sums
from ..features.spectra import get_hann_window

CROSSFADE_SECONDS = 0.03
_MAX_SHIFT_SECONDS = 0.05  # covers the error of two beat times
_MAX_SHIFT_COST = 1.0  # so that a sustained note, which is in phase at many shifts, does not displace the beat
_CONTEXT_RADIUS_SECONDS = 0.6
_ENVELOPE_SECONDS = 0.008
_MAX_CUT_LEAD_SECONDS = 0.03
_MAX_CUT_SHIFT_SECONDS = 0.00025
_CUT_WEIGHTS = {-2: 1, -1: 3, 0: 3, 1: 1}  # of the samples around a cut, by their offset from it
_LOCAL_WEIGHT = 0.7
_ENERGY_FLOOR = 1e-9


@dataclass(frozen=True)
class Alignment:
    """How the two sides of a splice fit.

    Attributes:
        shift: The samples to add to the moving time.
        correlation: Of the shifted waveforms, from -1 to 1.
        cut_offset: The samples to add to both times for a cut without a crossfade. It is not positive.
        cut_shift: Replaces `shift` for that cut, and differs from it by a fraction of a millisecond.
    """

    shift: int
    correlation: float
    cut_offset: int
    cut_shift: int


def _read_excerpts(audio: Audio, sample_rate: int, centers: np.ndarray, radius: int) -> np.ndarray:
    """Return the mono samples around n `centers`, n × 2 `radius`, with zeros outside the track."""
    excerpts = np.zeros((len(centers), 2 * radius), np.float32)
    block_start = 0
    for block in audio.iterate_blocks(sample_rate):
        for excerpt, offset in zip(excerpts, centers - radius - block_start, strict=True):
            overlap = block[max(offset, 0) : max(offset + len(excerpt), 0)]
            excerpt[max(-offset, 0) :][: len(overlap)] = overlap
        block_start += len(block)
        if block_start >= centers.max() + radius:
            break
    return excerpts


def _correlate_centers(reference: np.ndarray, moving: np.ndarray, radius: int, max_shift: int) -> np.ndarray:
    """Return the normalised correlation of two equally long signals around their centres, for each shift of `moving`.

    The 2 `max_shift` + 1 shifts start at -`max_shift`.
    """
    center = len(reference) // 2
    window = get_hann_window(2 * radius).astype(float)
    template = reference[center - radius : center + radius].astype(float)
    region = moving[center - radius - max_shift : center + radius + max_shift].astype(float)
    fft_length = 1 << len(region).bit_length()

    def correlate(signal: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfft(signal, fft_length) * np.fft.rfft(kernel, fft_length).conj()
        return np.fft.irfft(spectrum)[: 2 * max_shift + 1]

    energies = correlate(region**2, window).clip(min=0) * (window @ template**2)
    return correlate(region, window * template) / np.sqrt(energies + _ENERGY_FLOOR**2)


def _compute_envelope(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the zero-mean envelope of the high frequencies, in which onsets stand out."""
    slopes = np.abs(np.diff(samples.astype(float), prepend=samples[0]))
    envelope = compute_window_sums(slopes, max(round(_ENVELOPE_SECONDS * sample_rate), 1))
    return envelope - envelope.mean()


def _find_cut(fixed: np.ndarray, moving: np.ndarray, shift: int, sample_rate: int) -> tuple[int, int]:
    """Return the offset, shortly before the centre, and the shift near `shift` at which the waveforms coincide best.

    Two takes differ almost everywhere at any one shift. Among a few shifts there is usually a point at which they agree
    for several samples, so that the value, slope and curvature continue across the cut.
    """
    offsets = -np.arange(round(_MAX_CUT_LEAD_SECONDS * sample_rate) + 1)
    max_deviation = round(_MAX_CUT_SHIFT_SECONDS * sample_rate)
    shifts = shift + np.array(sorted(range(-max_deviation, max_deviation + 1), key=abs))  # a tie keeps `shift`
    errors = np.zeros((len(shifts), len(offsets)))
    for sample_offset, weight in _CUT_WEIGHTS.items():
        indices = len(fixed) // 2 + offsets + sample_offset
        errors += weight * np.square(fixed[indices] - moving[indices + shifts[:, None]])
    shift_index, offset_index = np.unravel_index(errors.argmin(), errors.shape)
    return int(offsets[offset_index]), int(shifts[shift_index])


def align_splices(audio: Audio, sample_rate: int, fixed_times: np.ndarray, moving_times: np.ndarray) -> list[Alignment]:
    """Align each of `moving_times` with the one of `fixed_times` that it is spliced to, in one pass over the track.

    Times are the centres of the splices, in seconds. The envelopes keep the onsets in time where the waveforms are
    unrelated, the long correlation finds an exact repeat, and the short one keeps the crossfade free of cancellation.
    """
    max_shift = round(_MAX_SHIFT_SECONDS * sample_rate)
    context_radius = round(_CONTEXT_RADIUS_SECONDS * sample_rate)
    local_radius = round(CROSSFADE_SECONDS * sample_rate)
    centers = np.round(np.concatenate([fixed_times, moving_times]) * sample_rate).astype(int)
    excerpts = _read_excerpts(audio, sample_rate, centers, context_radius + max_shift)
    shift_costs = _MAX_SHIFT_COST * np.linspace(-1, 1, 2 * max_shift + 1) ** 2
    alignments = []
    for fixed, moving in zip(*np.split(excerpts, 2), strict=True):
        context_correlations = _correlate_centers(fixed, moving, context_radius, max_shift)
        local_correlations = _correlate_centers(fixed, moving, local_radius, max_shift)
        envelopes = _compute_envelope(fixed, sample_rate), _compute_envelope(moving, sample_rate)
        envelope_correlations = _correlate_centers(*envelopes, context_radius, max_shift)
        scores = context_correlations + envelope_correlations + _LOCAL_WEIGHT * local_correlations
        scores -= shift_costs
        best_index = int(scores.argmax())
        shift = best_index - max_shift
        cut_offset, cut_shift = _find_cut(fixed, moving, shift, sample_rate)
        alignments.append(Alignment(shift, float(context_correlations[best_index]), cut_offset, cut_shift))
    return alignments
