"""The training and test tracks of Chen & Yoshii 2025, section V-A."""

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import InputError
from ..evaluation.tables import get_song_name
from ..training.examples import Example
from ..utils.files import check_file

_FIRST_ALBUM_TITLES = (
    "I Saw Her Standing There; Misery; Anna; Anna (Go To Him); Chains; Boys; Ask Me Why; Please Please Me; Love Me Do; "
    "P.S. I Love You; Baby It's You; Do You Want to Know a Secret; A Taste of Honey; There's a Place; Twist and Shout"
).split("; ")


def _normalise_title(title: str) -> str:
    return re.sub("[^a-z]", "", title.lower())


def is_on_first_album(name: str) -> bool:
    """Return whether a file name, with or without its album and track number, is a song of *Please Please Me*."""
    title = re.split(r"_-_| - |\d\d?_", get_song_name(name))[-1]
    return _normalise_title(title) in map(_normalise_title, _FIRST_ALBUM_TITLES)


def build_internet_archive_filter(sources: Path) -> Callable[[str], bool]:
    """Return a predicate for file names whose first number is a SALAMI id with the source IA in the CSV `sources`."""
    check_file(sources)
    with sources.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        ids = {int(row[0]) for row in csv.reader(file) if len(row) > 1 and row[0].isdigit() and row[1].strip() == "IA"}
    if not ids:
        raise InputError(f"{sources}: has no rows of a SALAMI id and the source IA")

    def is_from_internet_archive(name: str) -> bool:
        first_number = re.search(r"\d+", name)
        return first_number is not None and int(first_number[0]) in ids

    return is_from_internet_archive


def split_examples(
    examples: Sequence[Example], is_test: Callable[[str], bool], dataset: Path
) -> tuple[list[Example], list[Example]]:
    """Return the training and the test examples. `is_test` takes an example's name, and errors name `dataset`."""
    training = [example for example in examples if not is_test(example.name)]
    test = [example for example in examples if is_test(example.name)]
    if not training or not test:
        raise InputError(
            f"{dataset}: the paper's split leaves {len(training)} tracks to train on and {len(test)} to test on"
        )
    return training, test
