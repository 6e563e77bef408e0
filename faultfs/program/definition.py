"""A program under test, from functions, from commands or from a scenario file."""

import os
import signal
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from faultfs.errors import UsageError
from faultfs.processes import Work, user_traceback
from faultfs.program.options import DEFAULT_TIMEOUT_SECONDS

MAX_SCENARIO_BYTES = 16 << 20

_LONGEST_TIMER_SECONDS = 86_400
_SIGNATURES = {"workload": "workload(root, ack)", "check": "check(root, acked)"}


@dataclass(frozen=True, kw_only=True)
class Program:
    """Each part is a shell command or a function, which may be `async` or a closure."""

    workload: Work
    check: Work
    setup: Work | None = None
    name: str
    target: dict[str, Any] = field(default_factory=dict)
    """How a replay finds the program again."""
    source: bytes | None = field(default=None, repr=False)
    """A scenario's text, which is what travels to other machines."""

    @staticmethod
    def of_commands(workload: str, check: str, setup: str | None = None) -> "Program":
        commands = {"setup": setup or "", "workload": workload, "check": check}
        for part, command in commands.items():
            if "\0" in command or (part != "setup" and not command.strip()):
                raise UsageError(f"The {part} command is empty, or holds a NUL character.")
        # A command that was pasted from a file with Windows line ends means the same.
        setup, workload, check = (c.replace("\r\n", "\n").strip() for c in commands.values())
        return Program(workload=workload, check=check, setup=setup, name=workload, target=commands)

    @staticmethod
    def of_scenario(path: Path, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> "Program":
        try:
            with path.open("rb") as file:
                source = file.read(MAX_SCENARIO_BYTES + 1)
        except OSError as error:
            raise UsageError(f"Cannot read the scenario {path}: {error.strerror}.") from None
        if len(source) > MAX_SCENARIO_BYTES:
            limit = f"{MAX_SCENARIO_BYTES >> 20} MiB"
            raise UsageError(f"{path} is above the limit of {limit} for a scenario.")
        with _time_limit(timeout_seconds):
            return _load(source, {"scenario": str(path), "absolute": os.path.abspath(path)})

    @staticmethod
    def of_target(
        target: dict[str, Any], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> "Program":
        """The program that a case names, as it is now."""
        if all(isinstance(value, str) for value in target.values()):
            if target.keys() == {"setup", "workload", "check"}:
                return Program.of_commands(**target)
            if target.keys() == {"scenario", "absolute"}:
                # The relative path comes first, so that a copy of a project replays its own code.
                here = os.path.exists(target["scenario"])
                path = Path(target["scenario" if here else "absolute"])
                return Program.of_scenario(path, timeout_seconds)
        raise UsageError("The case is damaged: it names neither a scenario nor commands.")

    def __reduce_ex__(self, protocol: Any) -> str | tuple[Any, ...]:
        if self.source is None:
            return super().__reduce_ex__(protocol)
        return _load, (self.source, self.target)


class _Hung(BaseException):
    """Not an `Exception`, which the scenario's retry loop would catch."""


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Interrupt an import that takes too long. Only the main thread can be interrupted."""

    def expire(*_: object) -> None:
        raise _Hung(f"still running after {seconds:g} seconds")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGALRM, expire)
    timer = signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_TIMER_SECONDS))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _load(source: bytes, target: dict[str, Any]) -> Program:
    name = target["scenario"]
    module = _execute(source, Path(target["absolute"]), name)
    parts: dict[str, Callable[..., object] | None] = {}
    for part in ("setup", "workload", "check"):
        parts[part] = getattr(module, part, None)
        if parts[part] is not None and not callable(parts[part]):
            raise UsageError(f"{name}: `{part}` must be a function.")
    workload, check = parts["workload"], parts["check"]
    if workload is None or check is None:
        missing = _SIGNATURES["workload" if workload is None else "check"]
        raise UsageError(f"{name} has no function `{missing}`. Add it.")
    return Program(
        workload=workload,
        check=check,
        setup=parts["setup"],
        name=name,
        target=target,
        source=source,
    )


def _execute(source: bytes, path: Path, shown: str) -> ModuleType:
    """Import the scenario, under its file's name unless that would hide another module."""
    name = path.stem
    holder = sys.modules.get(name)
    taken = holder is not None and getattr(holder, "__file__", None) != str(path)
    if taken or name in sys.stdlib_module_names or not name.isidentifier():
        name = "faultfs_scenario"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _add_import_folder(str(path.parent))
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with chdir(os.curdir):  # relative paths on the command line must keep their meaning
            # A check is made of `assert` statements, which PYTHONOPTIMIZE would remove.
            exec(compile(source, str(path), "exec", dont_inherit=True, optimize=0), vars(module))
    except KeyboardInterrupt:
        raise
    except _Hung as error:
        del sys.modules[name]
        place = user_traceback(error).rpartition("\n")[0]
        raise UsageError(
            f"{shown} hangs as it is imported: {error}. Move its work into `setup` or `workload`, "
            f"or raise --timeout if it is only slow.\n{place}"
        ) from None
    except BaseException as error:
        del sys.modules[name]
        raise UsageError(f"{shown} does not import:\n{user_traceback(error)}") from None
    finally:
        sys.dont_write_bytecode = before
    return module


def _add_import_folder(folder: str) -> None:
    """Let a scenario's neighbours hide installed packages, but not the standard library."""
    if folder not in sys.path:
        packages = sysconfig.get_path("purelib")
        sys.path.insert(sys.path.index(packages) if packages in sys.path else len(sys.path), folder)
