"""A case as a plain test: the steps written out, which run in this process with no search."""

import keyword
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from msgspec.structs import asdict, replace

from faultfs.engine.case import Case, heading_of_test
from faultfs.errors import UsageError
from faultfs.explore import Crash, Damage
from faultfs.explore.state import Fate, Reuse
from faultfs.machine import values
from faultfs.machine.base import Machine
from faultfs.machine.history import History
from faultfs.machine.job import FIRST_LONG_EXAMPLE, Job, plant_named
from faultfs.machine.runner import Runner
from faultfs.machine.search import run_steps
from faultfs.machine.steps import EVICT, IDLE, OPEN, Cut, Step, Steps, loaded
from faultfs.machine.target import validate
from faultfs.machine.terms import Configuration
from faultfs.models import DEFAULT_DEVICE, MODELS, Device
from faultfs.processes import entry
from faultfs.recorders.simdisk import DiskFault


@dataclass(frozen=True)
class _Logged:
    data: dict[str, Any]


class Script:
    """Collects steps in a `with` block. At its end it runs them, recovers, and raises what fails.

    An error or a crash belongs to the step before it. With `losses`, a loss that the mode allows
    fails too.
    """

    def __init__(
        self,
        machine: type[Machine],
        mode: str | None = None,
        *,
        plant: str | None = None,
        configured: Mapping[str, Any] | None = None,
        losses: bool = False,
    ) -> None:
        validate(machine)
        mode = next(iter(machine.modes)) if mode is None else mode
        if mode not in machine.modes:
            raise UsageError(f"There is no mode {mode!r}. Choose from {', '.join(machine.modes)}.")
        self._job = Job(
            machine,
            {},
            (mode,),
            tuple(machine.faults),
            tuple(MODELS),
            plant=plant and plant_named(machine, plant),
            configuration=None if configured is None else Configuration(mode, configured),
        )
        self._losses = losses
        self._steps: list[Step] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        __tracebackhide__ = True
        if kind is not None:
            return
        entry.require_assertions()
        history = self._job.run(FIRST_LONG_EXAMPLE, self._run)
        if history.failure:
            raise history.failure
        if self._losses and history.loss:
            raise AssertionError(f"The mode has lost what it may: {history.loss}")
        history.require_all_ran()

    def _run(self, runner: Runner) -> History:
        return run_steps(runner, loaded(tuple(self._steps)))

    def call(self, rule: str, number: int = 0, /, **arguments: Any) -> None:
        """Run a rule. `number` names what it adds to a bundle: `keys_7` for 7."""
        try:
            args = {
                name: value.data if isinstance(value, _Logged) else values.encode(value)
                for name, value in arguments.items()
            }
        except TypeError as error:
            raise UsageError(f"An argument of {rule}: {error}. Use script.drawn().") from None
        self._steps.append(Step(rule, args, number))

    @staticmethod
    def member(name: str) -> object:
        """An argument that is taken from a bundle."""
        return _Logged({"ref": name})

    @staticmethod
    def drawn(*choices: object) -> object:
        """An argument that its strategy makes from these choices."""
        return _Logged({"drawn": values.encode(list(choices))})

    def recover(self) -> None:
        """Open the store. A rule does so by itself, so this is only for a recovery that fails."""
        self._steps.append(Step(OPEN))

    def wait(self) -> None:
        """Do nothing, so that a crash can come between two steps."""
        self._steps.append(Step(IDLE))

    def evict(self) -> None:
        """The cache drops what a failed sync has stranded."""
        self._steps.append(Step(EVICT))

    def error(self, fault: DiskFault) -> None:
        self._change(fault=fault)

    def kill(
        self, after_events: int | None = None, partial: int = 0, damage: Damage | None = None
    ) -> None:
        """After so many of the step's operations and notes, or else at its end."""
        self._change(cut=Cut(Crash("kill", 0, partial=partial), after_events, damage))

    def lose_power(
        self,
        model: str,
        after_events: int | None = None,
        fates: Mapping[int, Sequence[int]] = {},
        reused: Sequence[Sequence[Any]] = (),
        device: Device = DEFAULT_DEVICE,
    ) -> None:
        """`fates` counts effects back from the crash. Each has its kept, garbled and destroyed
        sectors, as masks."""
        if model not in MODELS:
            raise UsageError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
        lost = {number: Fate(*fate) for number, fate in fates.items()}
        crash = Crash("power", 0, model, device, lost, tuple(Reuse(*each) for each in reused))
        self._change(cut=Cut(crash, after_events))

    def _change(self, **changes: Any) -> None:
        if not self._steps:
            raise UsageError("An error or a crash needs a step before it.")
        self._steps[-1] = replace(self._steps[-1], **changes)


def as_test(case: Case, steps: Steps, settings: Mapping[str, Any]) -> str:
    """`settings` are the arguments of `Script`. All that the case gives is quoted or checked."""
    module, _, name = str(case.target.get("machine")).rpartition(":")
    if not all(map(_is_name, [*module.split("."), *name.split(".")])) or module == "__main__":
        raise UsageError(f"A test cannot import {name}. Define it at the top level of a module.")
    lines = [line for step in steps for line in _lines(step)]
    body = "".join(f"        script.{line}\n" for line in lines)
    imports = "from math import inf, nan\n\n" * ("'float'" in repr(steps))
    return (
        f"{imports}import faultfs\nfrom {module} import {name.partition('.')[0]}\n\n\n"
        f"{heading_of_test(case)}"
        f"    with faultfs.Script({name}, {_keywords(settings)}) as script:\n{body}"
    )


def _lines(step: Step) -> Iterator[str]:
    if step.is_rule:
        arguments = [repr(step.rule), *[str(step.number)] * bool(step.number)]
        plain = {name: _literal(value) for name, value in step.args.items()}
        arguments += [
            f"{name}={text}" if _is_name(name) else f"**{{{name!r}: {text}}}"
            for name, text in plain.items()
        ]
        yield f"call({', '.join(arguments)})"
    else:
        yield {OPEN: "recover()", IDLE: "wait()", EVICT: "evict()"}[step.rule]
    if step.fault:
        yield f"error({_made(step.fault)})"
    if cut := step.cut:
        crash = cut.crash
        given: dict[str, Any] = {"after_events": cut.after_events}
        if crash.fault == "kill":
            given |= {"partial": crash.partial or None, "damage": cut.damage}
            yield f"kill({_keywords(given)})"
            return
        given["fates"] = {n: tuple(asdict(fate).values()) for n, fate in crash.fates.items()}
        given["reused"] = [tuple(asdict(each).values()) for each in crash.reused] or None
        given["device"] = None if crash.device == DEFAULT_DEVICE else crash.device
        yield f"lose_power({crash.model!r}, {_keywords(given)})"


def _literal(data: Any) -> str:
    if values.is_drawn(data):
        return f"script.drawn({', '.join(map(repr, values.choices_of(data)))})"
    if isinstance(data, dict) and "ref" in data:
        return f"script.member({data['ref']!r})"
    return repr(values.decode(data))


def _keywords(given: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={_made(value) if isinstance(value, Damage | Device) else repr(value)}"
        for name, value in given.items()
        if value is not None
    )


def _made(value: DiskFault | Damage | Device) -> str:
    fields = asdict(value)
    given = {name: each for name, each in fields.items() if each or isinstance(value, Device)}
    return f"faultfs.{type(value).__name__}({_keywords(given)})"


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
