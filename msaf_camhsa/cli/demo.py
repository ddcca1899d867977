"""The `demo` command."""

import io
from pathlib import Path

import click

from ..errors import InputError
from ..export.manifest import Output, OutputSource
from ..inference.api import analyze
from .options import PATH_TYPE, overwrite_option
from .printing import TrackResult, print_results


@click.command()
@click.option("--save", type=PATH_TYPE, metavar="FILE.wav", help="Also write the song, to try other commands on.")
@overwrite_option
def demo(save: Path | None, overwrite: bool) -> None:
    """Compose a short song, analyse it and print its sections."""
    from ..training.synthesis.demo import FORM, SAMPLE_RATE, compose_song

    if save and save.suffix.lower() != ".wav":
        raise InputError(f"{save}: must be a .wav file")
    samples, _ = compose_song()
    if save:
        import soundfile

        wav_file = io.BytesIO()  # libsndfile does not report a full disk as an OSError
        soundfile.write(wav_file, samples, SAMPLE_RATE, format="WAV")
        with Output(save, "demo", OutputSource(b"demo"), overwrite=overwrite).write_atomically() as temp_path:
            temp_path.write_bytes(wav_file.getvalue())
    print_results([TrackResult("A song written as " + ", ".join(FORM), analyze(samples, SAMPLE_RATE), None)], None)
