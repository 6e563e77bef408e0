"""Runs users' functions and shell commands in child processes, and leaves nothing running.

child                          one child process: its channel, its stacks and its end
runner, supervisor, function   calls of users' code, each in a new child of a supervisor
state_directory, relocation    a real directory that holds one crash state after another
pool                           workers, on this machine or on a Dask cluster
uncaught, unread, forks        failures that Python would drop
unfinished                     what still runs when a function returns
entry, watchdog, memory        signals, `-O`, early exits and lack of memory in faultfs itself
"""

from faultfs.processes.calls import (
    Ended,
    Work,
    completed,
    exec_shell,
    plain_function,
    user_traceback,
)
from faultfs.processes.process_tree import descendants
from faultfs.processes.runner import Runner, run
from faultfs.processes.surroundings import environment

__all__ = [
    "Ended",
    "Runner",
    "Work",
    "completed",
    "descendants",
    "environment",
    "exec_shell",
    "plain_function",
    "run",
    "user_traceback",
]
