"""The collection files of a run, such as library.csv, which are joined from each track's stored entry."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..export.entry_locations import replace_location
from ..export.entry_store import EntryStore
from ..export.manifest import REPRODUCIBLE_COMMAND, Output, OutputSource
from ..formats import COLLECTIONS, encode_file_text
from .messages import log_warning
from .request import OutputRequest


def create_entry_stores(request: OutputRequest) -> dict[str, EntryStore]:
    """Return the store of each collection that is written to a file, by format."""
    if request.output_directory is None:
        return {}
    return {
        name: EntryStore(request.output_directory / COLLECTIONS[name].file_name, name)
        for name in request.output_formats
        if name in COLLECTIONS
    }


def get_collection_output(store: EntryStore, *, overwrite: bool) -> Output:
    """Return the collection file's output. Any run may replace it, since the entries of earlier runs are kept."""
    source = OutputSource(store.collection_format.encode())
    return Output(store.collection_path, REPRODUCIBLE_COMMAND, source, overwrite=overwrite)


def write_collection(store: EntryStore, *, overwrite: bool, failed_tracks: Iterable[Path] = ()) -> None:
    """Write the collection in order of path, without missing tracks and the earlier analyses of `failed_tracks`."""
    failed_paths = {os.path.abspath(track) for track in failed_tracks}
    entry_texts = []
    for entry in sorted(store.load_entries(), key=lambda entry: entry.track_path):
        if not entry.has_track:
            if entry.is_correction:
                log_warning(
                    f"{store.collection_path}: omits the corrected track {entry.track_path}, which is missing; "
                    "its entry returns when a run includes the same file at any path"
                )
        elif entry.track_path not in failed_paths or entry.is_correction:
            entry_texts.append(replace_location(store.collection_format, entry.text, entry.track_path))
    contents = encode_file_text(COLLECTIONS[store.collection_format].joined(entry_texts), store.collection_format)
    dependencies = {"sha256": hashlib.sha256(contents).hexdigest()}
    output = replace(get_collection_output(store, overwrite=overwrite), dependencies=dependencies)
    if not output.is_current():
        with output.write_atomically() as temp_path:
            temp_path.write_bytes(contents)
