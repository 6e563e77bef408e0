"""Has Hypothesis shrink the arguments of steps, all in one go, so that equal ones stay equal."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from faultfs.machine import hypothesis_api, values
from faultfs.machine.history import History
from faultfs.machine.hypothesis_api import Unfit
from faultfs.machine.runner import Runner
from faultfs.machine.steps import Step, Steps


def shrink_values(
    runner: Runner, steps: Steps, fatal: bool, fails: Callable[[Steps], bool]
) -> None:
    """Call `fails` with ever simpler arguments, and last with the simplest that fail.

    Steps that are `fatal` cannot run in this process, so only their plain arguments shrink.
    """
    by_running = not fatal and any(values.is_drawn(v) for step in steps for v in step.args.values())
    names = [
        [name for name in step.choices if by_running or not values.is_drawn(step.args[name])]
        for step in steps
    ]
    pairs = list(zip(steps, names, strict=True))
    choices = tuple(c for step, names in pairs for name in names for c in step.choices[name])

    def attempt() -> bool:
        with suppress(Unfit):
            if not by_running:
                return fails(tuple(_redrawn(runner, *pair) for pair in pairs))
            with History(runner) as history:
                for step, names in pairs:
                    kept = {name: arg for name, arg in step.args.items() if name not in names}
                    history.perform(replace(step, args=kept), redraw=True)
            return fails(tuple(history.steps))
        return False

    if choices:
        hypothesis_api.shrink_choices(choices, attempt)


def _redrawn(runner: Runner, step: Step, names: list[str]) -> Step:
    args, choices = dict(step.args), dict(step.choices)
    for name in names:
        strategy = runner.rule(step.rule).arguments[name]
        drawn = hypothesis_api.current_draws().draw(strategy)
        try:
            args[name], choices[name] = values.encode(drawn.value), drawn.choices
        except TypeError:
            args[name] = {"drawn": values.encode(list(drawn.choices)), "shown": ""}
            choices[name] = drawn.choices
    return replace(step, args=args, choices=choices)
