"""`faultfs run`: its rate of checks, the time to a verdict, and how both grow.

A rate is that of further states: the difference between a long run and a short one, in the CPU time
of all their processes. It covers the search, the state directory, the process and the check.
"""

import itertools
import json
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ci.bench.harness import Row, command_seconds, interleaved, seconds
from faultfs.processes.scratch import scratch

_FAULTFS = [sys.executable, "-m", "faultfs"]

_BANK = """
import sqlite3
from contextlib import closing

def connect(root):
    db = sqlite3.connect(root / "bank.db")
    db.execute("PRAGMA synchronous=EXTRA")
    return closing(db)

def setup(root):
    with connect(root) as db, db:
        db.execute("CREATE TABLE payment (number INTEGER)")
        db.execute("CREATE TABLE padding (data BLOB)")
        db.executemany("INSERT INTO padding VALUES (randomblob(100000))", [()] * {padding})

def workload(root, ack):
    with connect(root) as db:
        for number in range({transactions}):
            with db:
                db.execute("INSERT INTO payment VALUES (?)", (number,))
            ack(number)

def check(root, acked):
    with connect(root) as db:
        payments = [number for (number,) in db.execute("SELECT number FROM payment")]
    assert payments in (acked, [*acked, len(acked)])
"""
_BARE_FORKS = """
import os, pathlib, sys
sys.path[:0] = [".."]
import {modules}
root = pathlib.Path.cwd()
for _ in range(int(sys.argv[1])):
    if not (pid := os.fork()):
        {scenario}.check(root, [])
        os._exit(0)
    assert not os.waitpid(pid, 0)[1]
"""
_BARE_COMMANDS = """
import os, sys
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
for _ in range(int(sys.argv[1])):
    pid = os.posix_spawn("/bin/sh", ["sh", "-c", {command!r}], os.environ)
    assert not os.waitpid(pid, 0)[1]
"""
_FEW_STATES, _MORE_STATES = 50, 550
_THREE_LINES = """
def workload(root, ack): (root / "note").write_text("hello"); ack(1)
def check(root, acked): assert not acked or (root / "note").read_text() == "hello"
"""
_CREATE = ["sqlite3", "bank.db", "CREATE TABLE payment (number INTEGER)"]
_QUERY = ["sqlite3", "bank.db", "PRAGMA integrity_check; SELECT count(*) FROM payment"]


def rows(quick: bool) -> Iterator[Row]:
    rounds = 1 if quick else 3
    with scratch() as folder:
        bench = _Bench(folder, rounds, transactions=3 if quick else 20)
        yield from bench.python_checks()
        yield from bench.command_checks()
        yield from bench.workers()
        yield from bench.verdicts()
        yield from bench.starts()
        large_bytes = 20_000_000 if quick else 200_000_000
        yield from bench.growth(large_bytes)
        yield from bench.large_states(large_bytes)


class _Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    states: int


class _Bench:
    def __init__(self, folder: Path, rounds: int, transactions: int) -> None:
        self._folder, self._transactions = folder, transactions
        self._compare = partial(interleaved, rounds=rounds)
        self._compare_once = partial(interleaved, rounds=1)
        """For runs of many seconds each, which repeating would not make steadier."""
        self._numbers = itertools.count()

    def python_checks(self) -> Iterator[Row]:
        scenario = self._bank(self._transactions)
        root = self._database("python")

        def bare(*modules: str) -> Callable[[], float]:
            names = ", ".join([*modules, scenario.stem])
            return partial(
                _bare_rate, _BARE_FORKS.format(modules=names, scenario=scenario.stem), root
            )

        rates = self._compare(
            {
                "ours": partial(self._rate, scenario),
                "same": bare("faultfs.cli.run"),
                "least": bare(),
            }
        )
        work = f"Python check, {self._transactions} SQLite transactions"
        for name, beside in (
            ("same", "a bare loop that forks, with faultfs imported"),
            ("least", "the same loop with only the scenario imported"),
        ):
            yield Row(work, rates["ours"], "states/CPU s", beside, rates[name], at_least=0.7)

    def command_checks(self) -> Iterator[Row]:
        loop = _BARE_COMMANDS.format(command=shlex.join(_QUERY))
        rates = self._compare(
            {
                "ours": partial(self._rate, *_commands(self._transactions)),
                "bare": partial(_bare_rate, loop, self._database("command")),
            }
        )
        work = f"command check, {self._transactions} SQLite transactions"
        beside = "a bare loop that starts it with `sh -c`", rates["bare"]
        yield Row(work, rates["ours"], "states/CPU s", *beside, at_least=0.7)

    def workers(self) -> Iterator[Row]:
        def rate(*arguments: object) -> float:
            run = self._run(*arguments)
            return run.states / run.seconds

        scenario = self._bank(self._transactions)
        rates = self._compare_once(
            {str(n): partial(rate, scenario, "--workers", n) for n in (1, 2)}
        )
        yield Row("two workers", rates["2"], "states/s", "one worker", rates["1"], at_least=1.8)
        sleeping = _commands(self._transactions, "sleep 1; ")
        ours = rate(*sleeping, "--states", _MORE_STATES)
        yield Row(
            "a check that sleeps for a second", ours, "states/s", "one at a time", 1, at_least=8
        )

    def verdicts(self) -> Iterator[Row]:
        root = self._database("verdict")
        figures = self._compare(
            {
                "ours": lambda: (
                    self._run(*_commands(3), "--fault", "power", "--workers", 2).seconds
                ),
                "bare": lambda: 2400 / _start_rate(_QUERY, root, 800),
            }
        )
        work = "the power-loss verdict on 3 SQLite transactions, two cores"
        yield Row(work, figures["ours"], "s", "2,400 bare starts", figures["bare"], at_most=1)

    def starts(self) -> Iterator[Row]:
        scenario = self._folder / "three_lines.py"
        scenario.write_text(_THREE_LINES)
        verdict = [*_FAULTFS, "run", scenario, "--out", self._folder / "out"]
        times = interleaved(
            {
                "python": partial(command_seconds, [sys.executable, "-c", "pass"]),
                "help": partial(command_seconds, [*_FAULTFS, "--help"]),
                "verdict": partial(command_seconds, verdict, status=1),
            },
            rounds=7,
        )
        beside = "python -c pass", times["python"] * 1000
        yield Row("faultfs --help", times["help"] * 1000, "ms", *beside, at_most=10)
        yield Row("a first verdict", times["verdict"] * 1000, "ms", *beside, at_most=50)

    def growth(self, large_bytes: int) -> Iterator[Row]:
        def time_of(transactions: int, size_bytes: int = 0) -> Callable[[], float]:
            scenario = self._bank(transactions, size_bytes)
            return lambda: self._run(scenario).seconds

        few = self._transactions
        times = self._compare_once({"few": time_of(few), "many": time_of(10 * few)})
        work = f"{10 * few} transactions"
        yield Row(work, times["many"], "s", f"{few} transactions", times["few"], at_most=10)
        tenth = large_bytes // 10
        times = self._compare({"small": time_of(3, tenth), "large": time_of(3, large_bytes)})
        work = f"3 transactions in a {large_bytes // 10**6} MB database"
        yield Row(work, times["large"], "s", f"{tenth // 10**6} MB", times["small"], at_most=10)

    def large_states(self, large_bytes: int) -> Iterator[Row]:
        def state_ms(size_bytes: int) -> float:
            return 1000 / self._rate(self._bank(3, size_bytes), counts=(10, 110))

        costs = self._compare_once(
            {str(size): partial(state_ms, size) for size in (0, large_bytes)}
        )
        work = f"one more state of the {large_bytes // 10**6} MB database"
        yield Row(work, costs[str(large_bytes)], "CPU ms", "of an empty one", costs["0"])

    def _bank(self, transactions: int, size_bytes: int = 0) -> Path:
        path = self._folder / f"bank{next(self._numbers)}.py"
        padding = size_bytes // 100_000
        path.write_text(_BANK.format(transactions=transactions, padding=padding))
        return path

    def _database(self, name: str) -> Path:
        root = self._folder / name
        root.mkdir()
        subprocess.run(_CREATE, cwd=root, check=True)
        return root

    def _run(self, *arguments: object) -> _Run:
        """A whole run, start-up and recording included, which must find nothing."""
        out = self._folder / "out"
        argv = [*_FAULTFS, "run", *map(str, arguments), "--out", str(out)]
        before = _cpu_seconds()
        elapsed = seconds(lambda: subprocess.run(argv, capture_output=True, check=False))
        cpu_seconds, report = _cpu_seconds() - before, json.loads((out / "report.json").read_text())
        (out / "report.json").unlink()
        # A cap on the states can leave a run inconclusive.
        if report["findings"] or (report["verdict"] != "pass" and "--states" not in argv):
            raise RuntimeError(f"{argv} did not pass")
        return _Run(elapsed, cpu_seconds, report["states_checked"])

    def _rate(
        self, *arguments: object, counts: tuple[int, int] = (_FEW_STATES, _MORE_STATES)
    ) -> float:
        short, long = (self._run(*arguments, "--workers", 1, "--states", n) for n in counts)
        return (long.states - short.states) / (long.cpu_seconds - short.cpu_seconds)


def _commands(transactions: int, before_check: str = "") -> list[str]:
    steps = [f"INSERT INTO payment VALUES ({n}); SELECT {n};" for n in range(transactions)]
    workload = ["sqlite3", "bank.db", "PRAGMA synchronous=EXTRA", *steps]
    return [
        f"--setup={shlex.join(_CREATE)}",
        f"--workload={shlex.join(workload)}",
        f"--check={before_check}{shlex.join(_QUERY)}",
    ]


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _bare_rate(loop: str, folder: Path) -> float:
    def cost(count: int) -> float:
        before = _cpu_seconds()
        subprocess.run([sys.executable, "-c", loop, str(count)], cwd=folder, check=True)
        return _cpu_seconds() - before

    return (_MORE_STATES - _FEW_STATES) / (cost(_MORE_STATES) - cost(_FEW_STATES))


def _start_rate(argv: list[str], folder: Path, count: int) -> float:
    def loop() -> None:
        for _ in range(count):
            subprocess.run(argv, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    return count / seconds(loop)
