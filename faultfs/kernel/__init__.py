"""Power cuts on real file systems, with no kernel module. docs/kernel.md explains the method.

The disk's server and `faultfs doctor` import this package too, so its entry points load late.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from faultfs.kernel.cases import replay as replay
    from faultfs.kernel.examination import examine as examine
else:
    _HOMES = {"examine": "examination", "replay": "cases"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
