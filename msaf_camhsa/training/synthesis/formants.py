"""Build a `Speaker` by formant synthesis, so that the demo song needs no recorded speech."""

import functools
from typing import NamedTuple

import numpy as np

from .speech import ENVELOPE_FREQUENCIES, Speaker


class _Consonant(NamedTuple):
    formants: tuple[int, int, int]  # the targets of the formant transitions, in Hz
    amplitude: float  # relative to the vowel
    voicing: float  # from 0 for noise to 1 for a periodic source
    frication_hz: float | None = None  # the center frequency of a fricative's noise band


# The first three formants of female speakers' vowels, in Hz (Peterson & Barney 1952).
_VOWEL_FORMANTS = np.array(
    [(310, 2790, 3310), (430, 2480, 3070), (610, 2330, 2990), (860, 2050, 2850),
     (850, 1220, 2810), (590, 920, 2710), (370, 950, 2670), (760, 1400, 2780)]
)  # fmt: skip
_UPPER_FORMANTS = (4100, 5000, 6000, 7000)
_CONSONANTS = (
    _Consonant((280, 1100, 2500), 0.35, 1),  # m
    _Consonant((280, 1800, 2800), 0.35, 1),  # n
    _Consonant((380, 1200, 3000), 0.5, 1),  # l
    _Consonant((320, 700, 2400), 0.4, 1),  # w
    _Consonant((280, 2500, 3200), 0.4, 1),  # y
    _Consonant((300, 1900, 2900), 0.03, 0.6),  # d
    _Consonant((350, 1800, 2800), 0.01, 0, 6000),  # s
    _Consonant((350, 2100, 2800), 0.01, 0, 3400),  # sh
)
_SYLLABLE_COUNT = 200
_CONSONANT_FRAMES = 6
_VOWEL_FRAMES = 12
_VOWEL_END = _CONSONANT_FRAMES + _VOWEL_FRAMES
_SYLLABLE_FRAMES = _VOWEL_END + _CONSONANT_FRAMES
_SPEAKING_PITCH = 57.0


def _compute_vocal_tract_response(formants: np.ndarray) -> np.ndarray:
    """Return the magnitude response of cascaded resonators, including the glottal source's spectral tilt.

    `formants` has shape (n_frames, 3), in Hz. The result has shape (n_frames, len(ENVELOPE_FREQUENCIES)).
    """
    frequencies = ENVELOPE_FREQUENCIES[:, None]
    poles = np.hstack([formants, np.tile(_UPPER_FORMANTS, (len(formants), 1))])[:, None]
    bandwidths = 110 + 0.07 * poles
    resonances = poles**2 / np.hypot(poles**2 - frequencies**2, frequencies * bandwidths)
    return resonances.prod(axis=2) / np.hypot(1, ENVELOPE_FREQUENCIES / 250) ** 1.3


def _interpolate_targets(targets: np.ndarray | tuple[float, ...]) -> np.ndarray:
    """Interpolate a parameter over a syllable's frames from its onset, vowel start, vowel end and coda values."""
    knots = (_CONSONANT_FRAMES - 3, _CONSONANT_FRAMES + 1, _VOWEL_END - 1, _VOWEL_END + 3)
    return np.interp(np.arange(_SYLLABLE_FRAMES), knots, targets)


def _sample_syllable(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample a consonant-diphthong-consonant syllable. Return its frames' log envelopes and voicing."""
    onset, coda = (_CONSONANTS[index] for index in rng.integers(len(_CONSONANTS), size=2))
    vowel, glide_vowel = _VOWEL_FORMANTS[rng.integers(len(_VOWEL_FORMANTS), size=2)]
    formant_targets = np.array([onset.formants, vowel, (vowel + glide_vowel) / 2, coda.formants])
    formants = np.column_stack([_interpolate_targets(targets) for targets in formant_targets.T])
    magnitudes = _compute_vocal_tract_response(formants)
    amplitudes = _interpolate_targets((onset.amplitude, 1, 1, coda.amplitude))
    magnitudes *= (amplitudes / magnitudes.max(axis=1))[:, None]
    for frames, consonant in ((slice(_CONSONANT_FRAMES - 1), onset), (slice(_VOWEL_END + 1, None), coda)):
        if consonant.frication_hz is not None:
            magnitudes[frames] += 0.08 * np.exp(-(((ENVELOPE_FREQUENCIES - consonant.frication_hz) / 1300) ** 2))
    return np.log(magnitudes + 1e-3), _interpolate_targets((onset.voicing, 1, 1, coda.voicing))


@functools.cache
def build_formant_speaker() -> Speaker:
    """Build a speaker from a fixed sequence of random syllables at a constant pitch."""
    rng = np.random.default_rng(0)
    envelopes, voicing = zip(*(_sample_syllable(rng) for _ in range(_SYLLABLE_COUNT)), strict=True)
    # The last syllable is not indexed, because the vocoder reads one frame past a syllable's end.
    syllable_starts = _SYLLABLE_FRAMES * np.arange(_SYLLABLE_COUNT - 1)
    return Speaker(
        envelopes=np.vstack(envelopes).astype(np.float32),
        pitches=np.full(_SYLLABLE_FRAMES * _SYLLABLE_COUNT, _SPEAKING_PITCH),
        voicing=np.concatenate(voicing),
        syllables=syllable_starts[:, None] + [0, _CONSONANT_FRAMES, _VOWEL_END, _SYLLABLE_FRAMES - 1],
    )
