"""`faultfs serve`: runs a command while a server is up."""

import argparse
import re
import signal
import subprocess
import sys

from faultfs.errors import UsageError
from faultfs.program.servers import Server, ServerFailed, ServerRefused
from faultfs.protocol import REFUSED_STATUS
from faultfs.text import printable

_FAILED_STATUS = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] SERVER -- COMMAND [ARGUMENT ...]"
    parser.epilog = (
        "{port}, {port2}... stand for free ports on 127.0.0.1, as do $FAULTFS_PORT, "
        f"$FAULTFS_PORT2... The exit status is the command's, or {REFUSED_STATUS} if the server "
        f"refuses to start, or {_FAILED_STATUS} if it dies."
    )
    add = parser.add_argument
    add("server", metavar="SERVER", help="a shell command that stays in the foreground")
    add("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="a program and its arguments")
    ready = parser.add_mutually_exclusive_group().add_argument
    ready("--ready", metavar="CMD", help="succeeds once it is ready (default: {port} is open)")
    ready("--ready-log", metavar="REGEX", type=_pattern, help="is in its log once it is ready")
    add("--ports", metavar="N", type=int, default=1, help="if more than SERVER names")
    add("--user", metavar="NAME", help="who runs both, if faultfs runs as root")
    add("--stop", metavar="SIGNAL", type=_signal, default="TERM", help="asks it to end (TERM)")


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _signal(name: str) -> signal.Signals:
    try:
        return signal.Signals["SIG" + name.strip().upper().removeprefix("SIG")]
    except KeyError:
        raise argparse.ArgumentTypeError(f"{name!r} is no signal, such as INT or KILL") from None


def main(args: argparse.Namespace) -> int:
    if args.ready is not None and not args.ready.strip():
        raise UsageError("--ready is empty. Give a command, or leave it out.")
    if not args.command or args.command[0].startswith("-"):
        raise UsageError("Give the options first, then the server in quotes, `--` and a command.")
    ready = args.ready or args.ready_log
    try:
        with Server(
            args.server, ready=ready, ports=args.ports, user=args.user, stop=args.stop
        ) as server:
            code = _wait_for(server.popen(args.command, stdin=None))
    except ServerFailed as error:
        print(f"faultfs: {printable(str(error))}", file=sys.stderr)
        return REFUSED_STATUS if isinstance(error, ServerRefused) else _FAILED_STATUS
    return code if code >= 0 else 128 - code


def _wait_for(client: "subprocess.Popen[bytes]") -> int:
    try:
        return client.wait()
    finally:
        client.kill()
