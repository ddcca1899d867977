"""The files that `analyze` and `convert` write for one track."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from ..annotations.datasets import SUFFIXES, find_track_reference
from ..errors import InputError
from ..export.entry_store import EntryStore
from ..export.manifest import Output, ProtectedFileError
from ..formats import COLLECTIONS, render_file_contents
from ..structure import Structure
from .request import AUDIO_OUTPUTS, CHORUS, CLICKS, INTERVALS, LOOP, PREVIEW, RETARGETED, SECTIONS, OutputRequest

FORMATS_WITH_FILE_FIELD = ("csv", "jsonl")
_EDIT_FORMATS = {RETARGETED, INTERVALS}  # they describe one edit, so both are written or neither


@dataclass(frozen=True)
class TrackOutputs:
    """One track's outputs.

    Attributes:
        request: The output options.
        track: The audio file. None for standard input, or if `convert` has no audio.
        stem: The outputs' path below the output directory, without a suffix.
        entry_stores: The store of each requested collection format.
        by_format: The outputs. Empty if the result is printed.
    """

    request: OutputRequest
    track: Path | None
    stem: PurePath
    entry_stores: Mapping[str, EntryStore]
    by_format: Mapping[str, Output]

    def select_stale(self) -> TrackOutputs:
        """Return the outputs that are missing, incomplete or not current."""
        stale_formats = {name for name, output in self.by_format.items() if not output.is_current()}
        if stale_formats & _EDIT_FORMATS:
            stale_formats |= _EDIT_FORMATS
        return replace(
            self, by_format={name: output for name, output in self.by_format.items() if name in stale_formats}
        )

    def select_writable(self) -> tuple[TrackOutputs, list[str]]:
        """Return the outputs that may be written, and an error message for each of the others."""
        writable_outputs = {}
        errors = []
        for output_format, output in self.by_format.items():
            try:
                if output_format != INTERVALS:  # its stem is not the track's
                    self._check_reference_not_shadowed(output)
                output.check()
                writable_outputs[output_format] = output
            except ProtectedFileError as error:
                errors.append(self._format_error(output_format, error))
        if not writable_outputs.keys() >= _EDIT_FORMATS:
            writable_outputs = {name: output for name, output in writable_outputs.items() if name not in _EDIT_FORMATS}
        return replace(self, by_format=writable_outputs), errors

    def _check_reference_not_shadowed(self, output: Output) -> None:
        """Refuse a label file beside the track's reference, since it could be read as the reference."""
        if self.track is None or output.path.suffix not in SUFFIXES:
            return
        reference = find_track_reference(self.track)
        if reference and reference.parent.resolve() == output.path.parent.resolve():
            try:
                replace(output, path=reference).check()
            except ProtectedFileError:
                raise ProtectedFileError(
                    f"{output.path}: is not written, since the reference {reference.name} is never overwritten or "
                    "hidden without --overwrite"
                ) from None

    def _format_error(self, output_format: str, error: InputError) -> str:
        if output_format not in COLLECTIONS:
            return str(error)
        entry_path = str(self.by_format[output_format].path)
        entry_description = f"{COLLECTIONS[output_format].file_name}: the entry of {self.track}"
        cause = str(error).removeprefix(f"{entry_path}: ")
        return f"{entry_description}: {cause}"

    def write_all(self, structure: Structure, audio: Path | None) -> list[str]:
        """Write each output that can be written, and return an error message for each of the others.

        `audio` is the file to decode, which for standard input is a temporary copy.
        """
        errors = []
        for output_format, output in self.by_format.items():
            if output_format == INTERVALS:  # written with `RETARGETED`
                continue
            try:
                with output.write_atomically() as temp_path:
                    if output_format in AUDIO_OUTPUTS:
                        self._write_audio(output_format, structure, audio, temp_path)
                    else:
                        temp_path.write_bytes(self._render_contents(output_format, structure, audio))
            except InputError as error:
                errors.append(self._format_error(output_format, error))
        return errors

    def _render_contents(self, output_format: str, structure: Structure, audio: Path | None) -> bytes:
        if output_format in COLLECTIONS:
            assert self.track
            entry_text = COLLECTIONS[output_format].entry(structure, self.track)
            return self.entry_stores[output_format].serialize_entry(self.track, entry_text).encode()
        if output_format in FORMATS_WITH_FILE_FIELD:
            audio = _get_shareable_path(self.track, self.stem)
        elif output_format != "html":
            audio = self.track
        return render_file_contents(structure, output_format, audio, self.by_format[output_format].path.parent)

    def _write_audio(self, output_format: str, structure: Structure, audio: Path | None, path: Path) -> None:
        from ..export import clips

        assert audio
        if output_format == CLICKS:
            clips.write_clicks(structure, audio, path)
        elif output_format == SECTIONS:
            clips.write_sections(structure, audio, path, format=self.request.clip_format)
        elif output_format == CHORUS:
            clips.write_chorus(structure, audio, path)
        elif output_format == LOOP:
            from ..export.loops import write_loop  # loads the networks

            write_loop(structure, audio, path)
        elif output_format == RETARGETED:
            from ..export import edits  # loads the networks

            assert self.request.retarget_seconds
            intervals = edits.write_retargeted(structure, audio, path, seconds=self.request.retarget_seconds)
            with self.by_format[INTERVALS].write_atomically() as temp_path:
                temp_path.write_bytes(edits.format_intervals(intervals).encode())
        else:
            assert output_format == PREVIEW and self.request.preview_seconds
            clips.write_preview(structure, audio, path, seconds=self.request.preview_seconds)


def _get_shareable_path(track: Path | None, stem: PurePath) -> Path | None:
    """Return the path by which a written file names its track: as given if relative, else below the input directory."""
    if track is None or not track.is_absolute():
        return track
    return Path(stem.parent, track.name)
