"""Per-track scores as tables in Markdown, LaTeX and CSV."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..utils.files import write_atomically
from ..utils.text import CSV_ENCODING, format_csv, to_single_line
from .statistics import apply_holm_correction, compute_mean_and_interval, compute_paired_p_value

# System name -> track name -> score name -> value.
Results = Mapping[str, Mapping[str, Mapping[str, float]]]
_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[*-"}  # a preceding line break would parse [ or *
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def get_song_name(track: str) -> str:
    """Return the song of an arrangement or a rendering, which is the part of `track` before "__"."""
    return track.split("__")[0]


def escape_latex(text: str) -> str:
    """Escape `text` so that LaTeX prints it literally, on one line."""
    return to_single_line(text).translate(_LATEX_ESCAPES)


def format_latex_table(header: Sequence[str], rows: Iterable[Sequence[str]], caption: str) -> str:
    """Format a booktabs table. The cells and `caption` are LaTeX source, so pass text through `escape_latex`."""
    header_line, *body_lines = (" & ".join(row) + r" \\" for row in (header, *rows))
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table*}\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        r"\toprule",
        header_line,
        r"\midrule",
        *body_lines,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table, with cells padded so that its columns align as plain text."""
    lines = [[to_single_line(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)


def format_score(value: float, digits: int = 3) -> str:
    """Format `value` without its leading zero, or as a dash if it is NaN."""
    return "-" if np.isnan(value) else f"{value:.{digits}f}".removeprefix("0")


def format_score_line(scores: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.3f}" for name, value in scores.items())


def get_score_column(
    tracks: Mapping[str, Mapping[str, float]], score: str, names: Iterable[str] | None = None
) -> list[float]:
    """Return `score` for the tracks in `names`, by default all. A missing value is NaN."""
    return [tracks.get(name, {}).get(score, np.nan) for name in names or tracks]


def format_mean_and_interval(tracks: Mapping[str, Mapping[str, float]], score: str, *, interval: bool = True) -> str:
    """Format the mean of `score` and, if `interval` is true, its 95% interval in brackets."""
    songs = [get_song_name(track) for track in tracks]
    mean, low, high = compute_mean_and_interval(get_score_column(tracks, score), songs)
    if not interval or np.isnan(mean):
        return format_score(mean)
    return f"{format_score(mean)} ({format_score(low, 2)}-{format_score(high, 2)})"


def compare_systems(results: Results, system: str, baseline: str, score: str) -> float:
    """Return the p-value of a paired test on the tracks that both systems have `score` for, or NaN if none has."""
    tracks = list(results[system])
    system_scores = get_score_column(results[system], score)
    baseline_scores = get_score_column(results[baseline], score, tracks)
    if np.isnan(np.subtract(system_scores, baseline_scores)).all():
        return np.nan
    return compute_paired_p_value(system_scores, baseline_scores, [get_song_name(track) for track in tracks])


def correct_p_values[Key](p_values: Mapping[Key, float]) -> dict[Key, float]:
    """Return the `p_values` that are not NaN, with Holm's correction for their number."""
    valid_p_values = {key: p_value for key, p_value in p_values.items() if not np.isnan(p_value)}
    return dict(zip(valid_p_values, apply_holm_correction(list(valid_p_values.values())), strict=True))


def format_score_table(results: Results, scores: Sequence[str], *, title: str = "System") -> str:
    """Format a Markdown table with one row per system, and intervals bootstrapped by song."""
    rows = (
        [system, *(format_mean_and_interval(tracks, score) for score in scores)] for system, tracks in results.items()
    )
    return format_markdown_table([title, *scores], rows)


def save_track_scores(results: Results, path: Path) -> None:
    """Write a CSV file with one row per system and track. A missing score is an empty cell."""
    names = list(dict.fromkeys(name for tracks in results.values() for scores in tracks.values() for name in scores))
    rows: list[list] = [["system", "track", *names]]
    for system, tracks in results.items():
        for track, scores in tracks.items():
            values = [float(scores.get(name, np.nan)) for name in names]
            rows.append([system, track, *("" if np.isnan(value) else round(value, 4) for value in values)])
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(format_csv(rows).encode(CSV_ENCODING, errors="replace"))
