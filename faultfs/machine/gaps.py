"""What a run has not shown: reasons why it cannot pass, and what it merely left out."""

from collections.abc import Iterator

from faultfs.machine.base import BaseMachine
from faultfs.machine.hypothesis_api import rules_of
from faultfs.machine.job import Job
from faultfs.machine.tally import Tally
from faultfs.machine.terms import ALL_DEVICES, ALL_FAULTS

_FEWEST_SHARD_EXAMPLES = 4
"""A shard with fewer may have drawn only rules that read."""


def gaps(job: Job, tally: Tally, sharded: bool, models_asked: bool) -> Iterator[str]:
    if tally.causes or tally.doubts or tally.examples < (_FEWEST_SHARD_EXAMPLES if sharded else 1):
        return
    if not tally.wrote:
        idle = ", ".join(f"{name}()" for name in _idle_rules(job, tally))
        yield (
            f"The rules wrote nothing, and {idle} never ran. See to preconditions and bundles."
            if idle
            else "The rules wrote nothing. The store must use self.disk, or self.root with "
            'recorder = "python".'
        )
    elif job.machine.check is BaseMachine.check and not tally.acknowledged:
        yield (
            "No rule acknowledged a change, so none could be missed. Wrap each in "
            "`with self.committing(new_model):`, or define check()."
        )
    elif "power" in job.faults and not sharded:
        needed = job.models if models_asked or "posix" not in job.models else ["posix"]
        if missed := [model for model in needed if model not in tally.models]:
            yield f"No power loss was tried under {', '.join(missed)}. Run for longer."


def left_out(job: Job, tally: Tally, sharded: bool) -> Iterator[str]:
    for noun, known, tried in (
        ("mode", job.machine.modes, job.modes),
        ("fault", ALL_FAULTS, (*job.faults, *job.crash_kinds)),
        ("device", map(str, ALL_DEVICES), list(map(str, job.machine.devices))),
    ):
        yield from (f"{noun} {name}" for name in known if name not in tried)
    if not job.machine.crashes_creation:
        yield "a crash while the store is created (set crashes_creation = True)"
    if not (sharded or tally.causes):
        yield from (f"rule {name}(), which never ran" for name in _idle_rules(job, tally))


def _idle_rules(job: Job, tally: Tally) -> list[str]:
    return sorted(rules_of(job.machine).rules.keys() - tally.rules)
