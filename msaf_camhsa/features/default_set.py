"""The pretrained networks' features: NNLS chroma and 40 mel bands every 93 ms, and 80 mel bands every 23 ms."""

from . import nnls
from .arrays import Array, get_namespace
from .mel import build_mel_filter_bank, compute_log_mel
from .spectra import compute_magnitudes, compute_power_spectra, pool_frames
from .tempogram import compute_onset_strength, compute_tempogram

FINE_STEPS = 4  # spectrogram frames per feature frame
FINE_BANDS = 80
MARGIN = nnls.WINDOW // 2
_FINE_WINDOW = 512
_COARSE_BANDS = 40


def _apply_mel_filters(power_spectra: Array, n_bands: int) -> Array:
    filter_bank = build_mel_filter_bank(
        sample_rate=nnls.SAMPLE_RATE, window=_FINE_WINDOW, n_bands=n_bands, low_hz=40, high_hz=5000
    )
    return filter_bank(power_spectra)


def measure_chunk(chunk: Array, *, has_tempogram: bool) -> dict[str, Array]:
    """Return the spectra of a chunk of samples, which has `MARGIN` extra samples on each side.

    "notes" (256 log-frequency bins) and "peaks" (the maximum magnitude) have one row per frame. The mel powers "fine"
    and, for a tempogram, "coarse" have `FINE_STEPS` rows per frame.
    """
    magnitudes = compute_magnitudes(chunk, margin=MARGIN, window=nnls.WINDOW, hop=nnls.HOP)
    spectra = {"peaks": get_namespace(chunk).amax(magnitudes, 1)[:, None]}
    spectra["notes"] = nnls.compute_log_frequency_spectra(magnitudes)
    power_spectra = compute_power_spectra(chunk, margin=MARGIN, window=_FINE_WINDOW, hop=nnls.HOP // FINE_STEPS)
    spectra["fine"] = _apply_mel_filters(power_spectra, FINE_BANDS)
    if has_tempogram:
        spectra["coarse"] = _apply_mel_filters(power_spectra, _COARSE_BANDS)
    return spectra


def compute_features(spectra: dict[str, Array], gain: float) -> dict[str, Array]:
    """Convert one song's rows of `measure_chunk` to features, after an amplitude `gain`."""
    fine = spectra["fine"]
    if padding := -len(fine) % FINE_STEPS:
        fine = get_namespace(fine).concatenate([fine, *[fine[-1:]] * padding])
    if "coarse" in spectra:
        mel = pool_frames(spectra["coarse"], FINE_STEPS)
    else:
        mel = pool_frames(fine[:, ::2] + fine[:, 1::2], FINE_STEPS)
    is_audible = gain * spectra["peaks"] >= nnls.MIN_PEAK_MAGNITUDE
    notes = spectra["notes"] * gain
    notes[~is_audible[:, 0]] = 0
    features = {
        "chroma": nnls.compute_nnls_chroma(notes),
        "mel": compute_log_mel(mel, gain, _FINE_WINDOW),
        "spectrogram": compute_log_mel(fine, gain, _FINE_WINDOW).reshape(-1, FINE_STEPS * FINE_BANDS),
    }
    if "coarse" in spectra:
        onsets = compute_onset_strength(compute_log_mel(spectra["coarse"], gain, _FINE_WINDOW))
        features["tempogram"] = compute_tempogram(onsets, window=144, n_lags=48, stride=FINE_STEPS)
    return features
