"""Crash-tests a program that knows nothing of the harness: the work behind `faultfs run`.

Names load on first use, since `faultfs serve` starts for every check and needs none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from faultfs.program.definition import Program
    from faultfs.program.options import Options
    from faultfs.program.subject import examine

__all__ = ["Options", "Program", "examine"]

_HOMES = {"Program": "definition", "Options": "options", "examine": "subject"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
