"""Progress bars."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def create_progress_bar() -> Progress:
    """Create a bar on standard error, so that results can be piped. Only terminals and notebooks show it."""
    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not is_interactive)
