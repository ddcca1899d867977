"""Messages on standard error."""

import sys

from ..utils.text import to_printable


def log_info(line: str) -> None:
    print(to_printable(line), file=sys.stderr)


def log_warning(line: str) -> None:
    log_info(f"warning: {line}")


def log_error(message: str) -> None:
    """Log each line of `message` as a separate error."""
    for line in message.split("\n"):
        log_info(f"error: {line}")
