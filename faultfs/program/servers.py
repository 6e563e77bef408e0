"""`Server`: starts a server for a scenario, a command or a machine, and stops it again."""

import os
import pwd
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Any, Self

from faultfs.errors import UsageError
from faultfs.processes.calls import SHELL, clipped, exit_text
from faultfs.processes.ports import HOST, Port, can_listen
from faultfs.program.server_process import end_tree, watching
from faultfs.protocol import Refused

Command = str | Sequence[str | os.PathLike[str]]
"""For the shell, or a program and its arguments."""

MAX_PORTS = 64
_PLACEHOLDER = re.compile(r"(?<!\$)\{port([1-9]\d*)?\}")
_VARIABLE = re.compile(r"FAULTFS_PORT(\d+)")
_SHOWN_LOG_BYTES = 3000
_FIRST_NOTICE_SECONDS = 2.0
_DEATH_SECONDS = 0.1
"""A client can see its connection close a moment before the server can be waited for."""

_ports_in_use: set[int] = set()


class ServerFailed(Exception):
    """The server died, or did not become ready. The message ends with its log."""

    __module__ = "faultfs"


class ServerRefused(ServerFailed, Refused):
    """It exited with an error before it was ready, as a server does that turns its files down."""

    __module__ = "faultfs"


class Server:
    """A server that runs in the foreground, on free loopback ports.

        with faultfs.Server("redis-server --bind 127.0.0.1 --port {port}") as server:
            client = redis.Redis(server.host, server.port)

    In commands, `{port}`, `{port2}` and so on stand for the ports, which are also in the variables
    `FAULTFS_PORT`, `FAULTFS_PORT2`... `ports` asks for more than `command` names.

    `ready` is a command that succeeds, a function of the server that returns true, or a compiled
    pattern that its log matches. By default it is ready once its first port takes connections.

    It runs in `root`, by default that of the current call. If faultfs runs as root, it runs as
    `user`, who is given all the files there. `stop` is the signal that asks it to end.
    """

    host = HOST

    def __init__(
        self,
        command: Command,
        *,
        ready: "Command | Callable[[Server], object] | re.Pattern[str] | None" = None,
        ports: int = 1,
        root: str | os.PathLike[str] | None = None,
        user: str | None = None,
        stop: int = signal.SIGTERM,
        ready_seconds: float = 120,
        stop_seconds: float = 10,
    ) -> None:
        text = command if isinstance(command, str) else " ".join(_words(command))
        named = [int(n or 1) for n in (*_PLACEHOLDER.findall(text), *_VARIABLE.findall(text))]
        self._port_count = max([ports, *named])
        if not text.strip():
            raise UsageError("The server's command is empty.")
        if not 1 <= self._port_count <= MAX_PORTS:
            raise UsageError(f"A server has 1 to {MAX_PORTS} ports, not {self._port_count}.")
        self._command, self._ready, self._stop_signal = command, ready, stop
        self._ready_seconds, self._stop_seconds = ready_seconds, stop_seconds
        self._given_root, self._user = root, _account(user)
        self.ports: tuple[int, ...] = ()
        """Chosen each time that it starts."""
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._last_log = b""
        self._held = ExitStack()
        self._watched = False
        self._death: ServerFailed | None = None
        """What was raised in the `with` block, where a loop that retries may have caught it."""

    @property
    def port(self) -> int:
        if not self.ports:
            raise UsageError("The server has no port yet. Start it first, as with `with`.")
        return self.ports[0]

    def start(self) -> Self:
        """Start it and wait until it is ready."""
        if self._process is not None:
            raise UsageError("The server is running already. Stop it before starting it again.")
        self._death = None
        try:
            self._choose_ports()
            log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
            self._log = self._held.enter_context(log)
            self._hand_over()
            self._process = self.popen(self._command, stdout=self._log, stderr=self._log)
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        """Ask it to end, and kill what is left after `stop_seconds`. Raises if it had died."""
        self._watched = False
        failure, self._death = self._death or self._failure(), None
        self._end(self._stop_signal)
        if failure:
            raise failure

    close = stop

    def kill(self) -> None:
        """End all its processes at once."""
        self._watched = False
        self._end(signal.SIGKILL)

    def _failure(self) -> ServerFailed | None:
        """How it has died, if it has. A client may end it, so status 0 is no death."""
        code = self._process.poll() if self._process else None
        return ServerFailed(self._with_log(f"died ({exit_text(code)})")) if code else None

    def log(self) -> str:
        """Its standard output and standard error since it last started."""
        return self._log_bytes().decode(errors="replace")

    def run(self, command: Command, input: str = "") -> str:
        """Run a client or tool as the server's user, and return its output. It must succeed."""
        if self._process is None:
            self._hand_over()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.popen(command, **pipes) as process:
            try:
                output, errors = process.communicate(input.encode())
            finally:
                process.kill()
        if process.returncode:
            error = subprocess.CalledProcessError(process.returncode, process.args, output, errors)
            error.add_note(clipped((output + errors).decode(errors="replace").strip()))
            raise error
        return output.decode(errors="backslashreplace")

    def popen(self, command: Command, **options: Any) -> "subprocess.Popen[bytes]":
        """Start `command` with the server's ports, directory and user."""
        argv = [_PLACEHOLDER.sub(self._port_named, word) for word in _words(command)]
        variables = {f"FAULTFS_PORT{n}": str(port) for n, port in enumerate(self.ports, 1)}
        if self.ports:
            variables["FAULTFS_PORT"] = str(self.port)
        if user := self._user:
            variables |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
            groups = os.getgrouplist(user.pw_name, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
        options.setdefault("stdin", subprocess.DEVNULL)
        try:
            return subprocess.Popen(argv, cwd=self._root(), env=os.environ | variables, **options)
        except (FileNotFoundError, PermissionError) as error:
            raise UsageError(f"Cannot run {argv[0]}: {error}.") from None

    def __enter__(self) -> Self:
        self.start()
        if threading.current_thread() is threading.main_thread():
            assert self._process is not None
            self._watched = True
            self._held.enter_context(watching(self._process, self._raise_if_dead))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._watched = False
        if isinstance(error, Exception) and self._process is not None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_DEATH_SECONDS * isinstance(error, OSError))
        if error is None or (isinstance(error, Exception) and not isinstance(error, ServerFailed)):
            self.stop()
        else:
            self._end(self._stop_signal)

    def _root(self) -> Path | None:
        root = self._given_root or os.environ.get("FAULTFS_ROOT")
        return Path(root) if root else None

    def _hand_over(self) -> None:
        """Crash states keep no owners. A directory that nobody named is not ours to give away."""
        if self._user and (root := self._root()):
            for path in (root, *root.rglob("*")):
                if path.lstat().st_uid != self._user.pw_uid:
                    os.lchown(path, self._user.pw_uid, self._user.pw_gid)

    def _choose_ports(self) -> None:
        # The call's own port comes first, since a shell may have put it into the command already.
        given = os.environ.get("FAULTFS_PORT", "")
        usable = given.isdecimal() and int(given) not in _ports_in_use and can_listen(int(given))
        ports = [int(given)] if usable else []
        while len(ports) < self._port_count:
            if not (port := self._held.enter_context(closing(Port())).free()):
                raise UsageError(f"No port is free on {HOST}. Is the loopback network up?")
            if port not in ports:
                ports.append(port)
        self.ports = tuple(ports)
        _ports_in_use.update(ports)
        self._held.callback(_ports_in_use.difference_update, ports)

    def _port_named(self, match: re.Match[str]) -> str:
        if (number := int(match[1] or 1)) > len(self.ports):
            remedy = f"Ask for {number} ports." if self.ports else "Start the server first."
            raise UsageError(f"The server has no {match[0]}. {remedy}")
        return str(self.ports[number - 1])

    def _wait_until_ready(self) -> None:
        assert self._process is not None
        start, notice_seconds = time.monotonic(), _FIRST_NOTICE_SECONDS
        while (code := self._process.poll()) is None and (reason := self._why_not_ready()):
            waited_seconds = time.monotonic() - start
            if waited_seconds > min(notice_seconds, self._ready_seconds):
                text = self._with_log(f"is not ready after {waited_seconds:.1f} seconds: {reason}")
                if waited_seconds > self._ready_seconds:
                    raise ServerFailed(text)
                print(text, file=sys.stderr)  # for when the call's own time limit comes first
                notice_seconds *= 4
            time.sleep(min(0.002 + waited_seconds / 10, 0.1))
        if code is not None:
            hint = "" if code else ". It must stay in the foreground"
            text = self._with_log(f"ended before it was ready ({exit_text(code)}){hint}")
            raise ServerRefused(text) if 0 < code < 126 else ServerFailed(text)

    def _why_not_ready(self) -> str:
        ready = self._ready
        try:
            if ready is None:
                socket.create_connection((HOST, self.port), timeout=1).close()
            elif isinstance(ready, re.Pattern):
                return "" if ready.search(self.log()) else f"its log lacks {ready.pattern!r}"
            elif callable(ready):
                return "" if ready(self) else "`ready` returned a false value"
            else:
                self.run(ready)
        except UsageError:
            raise
        except Exception as error:
            said = " ".join([str(error), *getattr(error, "__notes__", ())]).strip()
            return f"port {self.port}: {said}" if ready is None else said or repr(error)
        return ""

    def _raise_if_dead(self) -> None:
        if self._watched and (failure := self._failure()):
            self.kill()
            self._death = failure
            raise failure

    def _end(self, number: int) -> None:
        process, self._process = self._process, None
        with self._held:
            if process is not None and process.poll() is None:
                end_tree(process, number, self._stop_seconds)
            self._last_log, self._log = self._log_bytes(), None

    def _log_bytes(self) -> bytes:
        if self._log is None:
            return self._last_log
        self._log.seek(0)
        return self._log.read()

    def _with_log(self, what: str) -> str:
        log = self._log_bytes()
        end = log[-_SHOWN_LOG_BYTES:].decode(errors="replace").strip()
        if len(log) > _SHOWN_LOG_BYTES:
            end = "[...]\n" + end.partition("\n")[2]
        return f"The server {what.rstrip('.')}. " + (
            f"Its log:\n{end}" if end else "It logged nothing."
        )


def _words(command: Command) -> list[str]:
    return [SHELL, "-c", command] if isinstance(command, str) else [str(word) for word in command]


def _account(user: str | None) -> pwd.struct_passwd | None:
    if user is None or os.geteuid():
        return None
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise UsageError(f"There is no user {user!r} to run the server as.") from None
