"""Terminal output of a structure: a coloured timeline and the section table."""

from rich import box
from rich.cells import set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..structure import Structure
from ..utils.text import to_printable
from .colors import TEXT_COLOR, get_segment_colors
from .tables import build_section_table, format_summary

_MAX_TIMELINE_WIDTH = 100  # terminal cells
_LEFT_ALIGNED_COLUMNS = ("Label", "Function", "Key")
_MIN_PADDED_TABLE_WIDTH = 100  # terminal cells


def _render_timeline(structure: Structure, console: Console) -> Text:
    cells_per_second = min(console.width, _MAX_TIMELINE_WIDTH) / structure.duration
    separator = "|" if console.options.ascii_only else "▏"
    timeline = Text()
    for section, color in zip(structure.sections, get_segment_colors(structure.sections), strict=True):
        cell_count = round(cells_per_second * section.end) - round(cells_per_second * section.start)
        timeline.append(set_cell_size(separator + to_printable(section.label), cell_count), f"{TEXT_COLOR} on {color}")
    return timeline


def _render_table(structure: Structure, console: Console) -> Table:
    columns = build_section_table(structure)
    # With the Key column, only a table without padding fits in 80 cells.
    is_compact = "Key" in columns and console.width < _MIN_PADDED_TABLE_WIDTH
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0 if is_compact else (0, 1))
    for name in columns:
        table.add_column(name, justify="left" if name in _LEFT_ALIGNED_COLUMNS else "right")
    for index, color in enumerate(get_segment_colors(structure.sections)):
        row = {name: Text(to_printable(cells[index])) for name, cells in columns.items()}
        if "Label" in row:
            row["Label"] = Text(f" {row['Label']} ", f"{TEXT_COLOR} on {color}")
        table.add_row(*row.values())
    return table


def print_structure(structure: Structure, title: str) -> None:
    """Print the title, the summary, the timeline and the section table to standard output."""
    console = Console(highlight=False)
    console.print(Text.assemble((to_printable(title), "bold"), f"  {format_summary(structure)}"), soft_wrap=True)
    console.print(_render_timeline(structure, console))
    console.print(_render_table(structure, console), "")
