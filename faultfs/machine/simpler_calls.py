"""Puts a plainer rule in the place of a step, such as one put for a run of them."""

from collections.abc import Iterator

from msgspec.structs import replace

from faultfs.machine import values
from faultfs.machine.base import Machine
from faultfs.machine.steps import Step, Steps, final_cut

_MAX_EVENTS, _MAX_SKIPPED_CALLS = 10, 3


def with_simpler_call(machine: type[Machine], steps: Steps, index: int) -> Iterator[Steps]:
    if index >= len(steps) or not (step := steps[index]).choices:  # it has no plain arguments
        return
    if any(map(values.is_drawn, step.args.values())):
        return
    arguments = {name: values.decode(value) for name, value in step.args.items()}
    for rule, simpler in machine._simpler_calls(step.rule, arguments):
        args = {name: values.encode(value) for name, value in simpler.items()}
        is_last = index == len(steps) - 2 and final_cut(steps) is not None
        for moved in _earlier(replace(step, rule=rule, args=args, choices={}), is_last):
            yield *steps[:index], moved, *steps[index + 1 :]


def _earlier(step: Step, is_last: bool) -> Iterator[Step]:
    """A crash or error late in a long call has to come early in a short one."""
    yield step
    if step.fault:
        skips = range(min(step.fault.skip, _MAX_SKIPPED_CALLS))
        yield from (replace(step, fault=replace(step.fault, skip=skip)) for skip in skips)
    elif step.cut and step.cut.after_events and not is_last:  # the search moves the last crash
        counts = range(1, min(step.cut.after_events, _MAX_EVENTS))
        yield from (replace(step, cut=replace(step.cut, after_events=n)) for n in counts)
