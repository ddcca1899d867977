"""Corpus tracks as an MSAF dataset, for experiments that start from audio files."""

from dataclasses import replace
from pathlib import Path

import soundfile

from ..annotations.corpus import CorpusTrack
from ..export.jams import to_jams
from ..export.manifest import Output, OutputSource
from ..structure import Structure
from ..training.synthesis.rendering import render_track
from ..training.synthesis.sounds import Sounds

_SAMPLE_RATE = 22050


def _format_lab(reference: Structure) -> str:
    return "".join(f"{section.start:.3f}\t{section.end:.3f}\t{section.label}\n" for section in reference.sections)


def _format_jams(reference: Structure) -> str:
    """Format both levels. SALAMI labels every phrase, so each unlabelled phrase gets a unique label."""
    phrases = tuple(
        replace(phrase, label=phrase.label or f"x{index}") for index, phrase in enumerate(reference.phrases)
    )
    return to_jams(replace(reference, phrases=phrases), None)


def write_rendering(
    track: CorpusTrack, dataset: Path, sounds: Sounds, *, has_phrases: bool = False, overwrite: bool = False
) -> None:
    """Write the first rendering of `track` and its reference into `dataset`, unless both are current.

    The reference is a JAMS file with both levels if `has_phrases` is true, and otherwise a .lab file of sections.
    """
    reference_suffix = ".jams" if has_phrases else ".lab"
    format_reference = _format_jams if has_phrases else _format_lab
    audio_output, reference_output = (
        Output(path, "render", OutputSource(track.midi_path), {"sounds": repr(sounds)}, overwrite)
        for path in (dataset / "audio" / f"{track.id}.flac", dataset / "references" / f"{track.id}{reference_suffix}")
    )
    if audio_output.is_current() and reference_output.is_current():
        return
    with audio_output.write_atomically() as audio_path, reference_output.write_atomically() as reference_path:
        samples, reference, _ = render_track(track, 0, sounds, _SAMPLE_RATE)
        reference_path.write_text(format_reference(reference), "utf-8")
        soundfile.write(audio_path, samples, _SAMPLE_RATE, format="FLAC")
