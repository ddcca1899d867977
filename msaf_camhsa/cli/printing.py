"""Results on standard output: a table for people, or one text format for programs."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..formats import COLLECTIONS, TEXT_FORMATS
from ..structure import Structure


@dataclass(frozen=True)
class TrackResult:
    """A track's structure. `name` is the track as the user named it, and `audio` the file that a format refers to."""

    name: str
    structure: Structure
    audio: Path | None


def _build_json_document(result: TrackResult, output_format: str) -> dict[str, object]:
    document = json.loads(TEXT_FORMATS[output_format](result.structure, result.audio))
    document.pop("file", None)
    return {"file": result.name, **document}


def _format_results(results: Sequence[TrackResult], output_format: str, is_batch: bool) -> str:
    if output_format in COLLECTIONS:
        collection = COLLECTIONS[output_format]
        return collection.joined([collection.entry(result.structure, result.audio) for result in results])
    if output_format == "jsonl":
        return "".join(json.dumps(_build_json_document(result, "jsonl")) + "\n" for result in results)
    if output_format == "json" and is_batch:
        return json.dumps([_build_json_document(result, "json") for result in results], indent=2) + "\n"
    texts = [TEXT_FORMATS[output_format](result.structure, result.audio) for result in results]
    # Of the remaining formats only CSV holds several tracks, under one header row.
    return "".join(texts[:1] + [text.partition("\n")[2] for text in texts[1:]])


def print_results(results: Sequence[TrackResult], output_format: str | None, *, is_batch: bool = False) -> None:
    """Print `output_format` as UTF-8, whatever the console's encoding, or a table for each result if it is None."""
    if output_format:
        sys.stdout.buffer.write(_format_results(results, output_format, is_batch).encode(errors="replace"))
        sys.stdout.buffer.flush()
        return
    from ..display.terminal import print_structure

    for result in results:
        print_structure(result.structure, result.name)
