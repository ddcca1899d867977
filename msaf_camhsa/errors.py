"""The errors that bad input raises."""

MAX_DURATION_SECONDS = 6 * 3600


class InputError(ValueError):
    """A file or a setting cannot be used. The message names it and the cause."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or directory does not exist."""


class DeviceMemoryError(InputError):
    """A track does not fit in the GPU's free memory."""


def check_duration(name: object, seconds: float, max_duration: float | None = None) -> None:
    """Raise `InputError` if `seconds`, the duration of the track `name`, exceeds either limit."""
    if max_duration is not None and seconds > max_duration:
        raise InputError(f"{name}: is longer than max_duration={max_duration} seconds")
    if seconds > MAX_DURATION_SECONDS:
        raise InputError(f"{name}: is longer than the limit of {MAX_DURATION_SECONDS // 3600} hours")


def check_target_length(name: str, seconds: float) -> None:
    """Raise `InputError` unless the parameter `name` is a length to which a track can be retargeted."""
    if not 0 < seconds <= MAX_DURATION_SECONDS:
        raise InputError(f"{name} must be above 0 and at most {MAX_DURATION_SECONDS} seconds, not {seconds}")
