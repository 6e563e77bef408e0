"""`faultfs replay --debug` for a program: stops before the check runs, or where it fails."""

import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import chdir
from typing import Any

from faultfs import processes
from faultfs.processes.relocation import placed
from faultfs.processes.scratch import make_root, scratch
from faultfs.program.checker import lines
from faultfs.program.definition import Program
from faultfs.snapshot import write_tree
from faultfs.text import printable
from faultfs.trace.tree import Tree


def debug(program: Program, image: Tree, acked: list[Any], at_failure: bool) -> None:
    from unittest.mock import patch

    with scratch() as folder:
        root = make_root(folder)
        write_tree(placed(image, root), root)
        (folder / "acked").write_bytes(lines(acked))
        with patch.dict(os.environ, processes.environment(root)), chdir(root):
            if isinstance(program.check, str):
                if at_failure:
                    subprocess.run(program.check, shell=True, input=lines(acked), check=False)
                _open_shell(program.check)
            else:
                stop = _stop_at_failure if at_failure else _open_debugger
                stop(program.check, [root] if program.reads else [root, acked])


def _open_shell(check: str) -> None:
    print("This shell is in the crashed directory. Leave it with `exit`.", file=sys.stderr)
    print(f"The acknowledgements are in ../acked, for:\n  {printable(check)}", file=sys.stderr)
    subprocess.run([os.environ.get("SHELL", "/bin/sh")], check=False)


def _stop_at_failure(check: Callable[..., object], arguments: list[object]) -> None:
    import pdb

    try:
        processes.completed(check(*arguments))
    except Exception as error:
        print(printable(processes.user_traceback(error)), file=sys.stderr)
        pdb.post_mortem(error.__traceback__)
    else:
        print("The check has raised nothing, so there is no place to stop.", file=sys.stderr)


def _open_debugger(check: Callable[..., object], arguments: list[object]) -> None:
    import pdb

    try:
        if isinstance(result := pdb.runcall(check, *arguments), Awaitable):
            pdb.runcall(processes.completed, result)
    except Exception as error:
        print(printable(processes.user_traceback(error)), file=sys.stderr)
