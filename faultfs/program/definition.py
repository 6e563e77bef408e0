"""A program under test, from functions, from commands or from a scenario file."""

import os
import signal
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from faultfs.engine import environment
from faultfs.errors import UsageError
from faultfs.processes import Work, user_traceback
from faultfs.program.options import DEFAULT_TIMEOUT_SECONDS
from faultfs.protocol import EXEMPT

MAX_SCENARIO_BYTES = 16 << 20

_LONGEST_TIMER_SECONDS = 86_400
_PARTS = ("setup", "workload", "check", "read", "resume")


@dataclass(frozen=True, kw_only=True)
class Program:
    """Each part is a shell command or a function, which may be `async` or a closure."""

    workload: Work
    check: Work
    reads: bool = False
    """`check` is a `read`: it only shows what the program holds."""
    setup: Work | None = None
    resume: Work | None = None
    name: str
    target: dict[str, Any] = field(default_factory=dict)
    """How a replay finds the program again."""
    source: bytes | None = field(default=None, repr=False)
    """A scenario's text, which is what travels to other machines."""
    repairs: bool = False
    """The user has declared that the check rightly accepts any files."""
    params: Mapping[str, str] = field(default_factory=dict)
    mode: str = ""

    @property
    def check_is_exempt(self) -> bool:
        return self.repairs or getattr(self.check, EXEMPT, False) is True

    def with_params(self, params: Mapping[str, str], varying: Collection[str]) -> "Program":
        """The parameters that vary in the run name the mode, and the others the subject."""
        fixed, varied = (
            [f"{name}={value}" for name, value in params.items() if (name in varying) == wanted]
            for wanted in (False, True)
        )
        name = f"{self.name} ({', '.join(fixed)})" if fixed else self.name
        return replace(self, params=params, name=name, mode=" ".join(varied))

    def _commands(self) -> list[str]:
        parts = self.setup, self.workload, self.check, self.resume
        return [part for part in parts if isinstance(part, str)]

    def code(self) -> tuple[list[str], list[Path]]:
        """The commands, and the files of all code that is the user's or that they name."""
        files = [path for text in self._commands() for path in environment.files_named(text)]
        parts = self.setup, self.workload, self.check, self.resume
        files += (
            Path(part.__code__.co_filename) for part in parts if isinstance(part, FunctionType)
        )
        files = environment.with_scripts(self._commands(), files + self.own_files())
        return self._commands(), files + environment.with_imports(
            f for f in files if f.suffix == ".py"
        )

    def own_files(self) -> list[Path]:
        """The scenario, or the project's scripts that the commands name."""
        if "absolute" in self.target:
            return [Path(self.target["absolute"])]
        named = (path for text in self._commands() for path in environment.files_named(text))
        return [path for path in named if path.resolve().is_relative_to(Path.cwd())]

    @staticmethod
    def of_parts(parts: Mapping[str, Work], **identity: Any) -> "Program":
        """From functions or commands by their names in a scenario. A `check` beats a `read`."""
        return Program(
            workload=parts["workload"],
            check=parts.get("check") or parts["read"],
            reads="check" not in parts,
            setup=parts.get("setup"),
            resume=parts.get("resume"),
            **identity,
        )

    @staticmethod
    def of_commands(
        workload: str, check: str = "", setup: str | None = None, read: str = "", resume: str = ""
    ) -> "Program":
        given = {"setup": setup or "", "workload": workload}
        given |= {"read": read} if read and not check else {"check": check}
        given |= {"resume": resume} if resume else {}
        for part, command in given.items():
            if "\0" in command or (part != "setup" and not command.strip()):
                raise UsageError(f"The {part} command is empty, or holds a NUL character.")
        # A command that was pasted from a file with Windows line ends means the same.
        clean = {part: command.replace("\r\n", "\n").strip() for part, command in given.items()}
        return Program.of_parts(clean, name=clean["workload"], target=given)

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
            if "workload" in target and target.keys() <= {*_PARTS}:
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
        return _reload, (self.source, self.target, self.params, self.mode, self.resume is not None)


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
    parts = {part: found for part in _PARTS if (found := getattr(module, part, None)) is not None}
    if "check" in parts:
        parts.pop("read", None)  # which may be a helper of the check's, with any arguments
    for part in (part for part in parts if not callable(parts[part])):
        raise UsageError(f"{name}: `{part}` must be a function.")
    if "workload" not in parts:
        raise UsageError(f"{name} has no function `workload(root, ack)`. Add it.")
    if not parts.keys() & {"check", "read"}:
        raise UsageError(f"{name} has no function `check(root, acked)` or `read(root)`. Add one.")
    return Program.of_parts(parts, name=name, target=target, source=source)


def _reload(
    source: bytes, target: dict[str, Any], params: Mapping[str, str], mode: str, resumes: bool
) -> Program:
    """On another machine, in a worker's own process."""
    os.environ.update(params)
    program = replace(_load(source, target), params=params, mode=mode)
    return program if resumes else replace(program, resume=None)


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
