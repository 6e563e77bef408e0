"""`faultfs run`: its rate of checks, the time to a verdict, and how both grow."""

import itertools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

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
    {first_line}
    with connect(root) as db:
        payments = [number for (number,) in db.execute("SELECT number FROM payment")]
    assert payments in (acked, [*acked, len(acked)])
"""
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
        yield from bench.starts()
        yield from bench.growth(large_bytes=20_000_000 if quick else 200_000_000)


@contextmanager
def _one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class _Bench:
    def __init__(self, folder: Path, rounds: int, transactions: int) -> None:
        self._folder, self._transactions = folder, transactions
        self._compare = partial(interleaved, rounds=rounds)
        self._compare_once = partial(interleaved, rounds=1)
        """For runs of many seconds each, which repeating would not make steadier."""
        self._numbers = itertools.count()

    def python_checks(self) -> Iterator[Row]:
        plain = self._bank(self._transactions)
        # Like a check that calls a library, this one cannot be shown to keep no state.
        forked = self._bank(self._transactions, first_line="import logging")
        root = self._folder / "fresh"
        root.mkdir()
        call = f"import sys, pathlib; sys.path[:0] = ['..']; import {plain.stem} as s; s.%s"
        subprocess.run([sys.executable, "-c", call % "setup(pathlib.Path())"], cwd=root, check=True)
        fresh = [sys.executable, "-c", call % "check(pathlib.Path(), [])"]
        with _one_core():
            rates = self._compare(
                {
                    "Python check": partial(self._rate, plain, "--workers", 1),
                    "Python check that needs a fork": partial(self._rate, forked, "--workers", 1),
                    "fresh": partial(_start_rate, fresh, root, 40),
                }
            )
        beside = "a fresh Python process per state", rates.pop("fresh")
        for name, rate in rates.items():
            work = f"{name}, {self._transactions} SQLite transactions, one core"
            yield Row(work, rate, "states/s", *beside, at_least=20)
        rates = self._compare_once(
            {str(n): partial(self._rate, forked, "--workers", n) for n in (1, 2)}
        )
        yield Row("two workers", rates["2"], "states/s", "one worker", rates["1"], at_least=1.8)

    def command_checks(self) -> Iterator[Row]:
        root = self._folder / "bare"
        root.mkdir()
        subprocess.run(_CREATE, cwd=root, check=True)
        with _one_core():
            figures = self._compare(
                {
                    "ours": partial(self._rate, *_commands(self._transactions), "--workers", 1),
                    "bare": partial(_start_rate, _QUERY, root, 1000),
                    "shell": partial(_start_rate, ["sh", "-c", shlex.join(_QUERY)], root, 1000),
                }
            )
        work = f"command check, {self._transactions} SQLite transactions, one core"
        beside = "a bare loop that starts the command", figures["bare"]
        yield Row(work, figures["ours"], "states/s", *beside, at_least=0.85)
        beside = "the same loop through `sh -c`", figures["shell"]
        yield Row(work, figures["ours"], "states/s", *beside)
        figures = self._compare(
            {
                "ours": lambda: self._run(*_commands(3), "--fault", "power", "--workers", 2)[0],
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
            return lambda: self._run(scenario)[0]

        few = self._transactions
        times = self._compare_once({"few": time_of(few), "many": time_of(10 * few)})
        work = f"{10 * few} transactions"
        yield Row(work, times["many"], "s", f"{few} transactions", times["few"], at_most=10)
        tenth = large_bytes // 10
        times = self._compare({"small": time_of(3, tenth), "large": time_of(3, large_bytes)})
        work = f"3 transactions in a {large_bytes // 10**6} MB database"
        yield Row(work, times["large"], "s", f"{tenth // 10**6} MB", times["small"], at_most=10)
        costs = self._compare(
            {str(size): partial(self._state_ms, self._bank(3, size)) for size in (0, large_bytes)}
        )
        work = f"one more state of the {large_bytes // 10**6} MB database"
        yield Row(work, costs[str(large_bytes)], "ms", "of an empty one", costs["0"])

    def _bank(self, transactions: int, size_bytes: int = 0, first_line: str = "") -> Path:
        path = self._folder / f"bank{next(self._numbers)}.py"
        padding = size_bytes // 100_000
        path.write_text(
            _BANK.format(transactions=transactions, padding=padding, first_line=first_line)
        )
        return path

    def _run(self, *arguments: object) -> tuple[float, int]:
        """The seconds of a whole passing run, start-up and recording included, and its checks."""
        out = self._folder / "out"
        elapsed = command_seconds([*_FAULTFS, "run", *arguments, "--out", out])
        return elapsed, json.loads((out / "report.json").read_text())["states_checked"]

    def _rate(self, *arguments: object) -> float:
        elapsed, states = self._run(*arguments)
        return states / elapsed

    def _state_ms(self, scenario: Path) -> float:
        short, full = (self._run(scenario, "--workers", 1, "--states", n) for n in (1, 4000))
        return 1000 * (full[0] - short[0]) / (full[1] - short[1])


def _commands(transactions: int) -> list[str]:
    steps = [f"INSERT INTO payment VALUES ({n}); SELECT {n};" for n in range(transactions)]
    workload = ["sqlite3", "bank.db", "PRAGMA synchronous=EXTRA", *steps]
    parts = {"--setup": _CREATE, "--workload": workload, "--check": _QUERY}
    return [f"{option}={shlex.join(words)}" for option, words in parts.items()]


def _start_rate(argv: list[str], folder: Path, count: int) -> float:
    def loop() -> None:
        for _ in range(count):
            subprocess.run(argv, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    return count / seconds(loop)
