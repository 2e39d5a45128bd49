"""Gives goalc's warnings to `warnings`. The compiled module calls `warn` for those that the library logs."""

import inspect
import warnings


def warn(message: str) -> None:
    """A `RuntimeWarning` at the line that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
