"""All use of Hypothesis: its rules, its settings, and test cases of its engine.

Its own runner for state machines cannot serve, since it hides the steps and cannot go on after a
crash. So rules and arguments are drawn with `st.data()` under `@given`. Each name used here that
Hypothesis does not document has a test in tests/faultfs/machine/test_hypothesis_api.py.
"""

import unittest
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from inspect import isfunction, unwrap
from itertools import accumulate
from random import Random
from typing import Any, NoReturn, TypeVar

import hypothesis.control
import hypothesis.core
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import note as note
from hypothesis import strategies as st
from hypothesis.database import ExampleDatabase, InMemoryExampleDatabase, choices_to_bytes
from hypothesis.errors import (
    DidNotReproduce,
    Flaky,
    InvalidDefinition,
    StopTest,
    UnsatisfiedAssumption,
)
from hypothesis.reporting import with_reporter
from hypothesis.stateful import (
    Bundle,
    MultipleResults,
    RuleBasedStateMachine,
    VarReference,
    rule,
)
from hypothesis.stateful import Invariant as Invariant
from hypothesis.stateful import Rule as Rule
from hypothesis.statistics import note_statistics
from hypothesis.strategies import DataObject, SearchStrategy

from faultfs.errors import InconclusiveError, UsageError

Result = TypeVar("Result")
Strategy = SearchStrategy[Any]
Choices = tuple[Any, ...]
"""What Hypothesis drew to make a value: integers, floats, booleans, text and bytes."""
Database = ExampleDatabase

_MAX_CHOICE_BYTES = 1 << 28
"""Hypothesis's own limit of 8 KiB would end a history in silence after a few large values."""
_SIMPLEST = (False,) * 256
"""Follows saved choices. Where a choice does not fit, Hypothesis takes the simplest one."""
_TWO_BYTES = st.binary(min_size=2, max_size=2)
_DEFAULTS = settings.get_profile("default")
_DEFAULT_EXAMPLES, _DEFAULT_STEPS = 100, 50


class Unfit(BaseException):
    """The step cannot run in this state, or on this version of the machine."""


REJECTIONS = (Unfit, UnsatisfiedAssumption)


# Rules and bundles


class StateMachine(RuleBasedStateMachine):
    def check_invariants(self, *args: Any, **keywords: Any) -> NoReturn:
        """Only Hypothesis's own runner calls this, and it would never crash the store."""
        name = type(self).__name__
        raise UsageError(f"Run {name} with faultfs.assert_survives({name}), or {name}.TestCase.")

    @classmethod
    def _run_as_test(cls, chosen: settings | None) -> None:
        raise NotImplementedError

    @classmethod
    def _to_test_case(cls) -> Any:
        """Hypothesis's `TestCase` attribute, on which `@settings` leaves its value."""
        if "_unittest_class" not in vars(cls):

            def run(case: Any) -> None:
                __tracebackhide__ = True
                cls._run_as_test(case.settings)

            run.is_hypothesis_test = True  # type: ignore[attr-defined]
            parents = tuple(b.TestCase for b in cls.__bases__ if issubclass(b, StateMachine))
            parts: dict[str, Any] = {"runTest": run} | ({} if parents else {"settings": None})
            made = type(f"{cls.__name__}.TestCase", parents or (unittest.TestCase,), parts)
            cls._unittest_class = made
        return vars(cls)["_unittest_class"]


@dataclass(frozen=True)
class Rules:
    initializers: Mapping[str, Rule]
    rules: Mapping[str, Rule]
    invariants: Sequence[Invariant]
    files: frozenset[str]
    """Where the rules are written."""


@cache
def rules_of(machine: type[StateMachine]) -> Rules:
    try:
        state = machine.setup_state()
    except InvalidDefinition as error:
        raise UsageError(str(error)) from None
    if not state.rules:
        raise UsageError(f"{machine.__name__} has no rules. Decorate a method with @rule().")
    initializers, rules = (
        {rule.function.__name__: rule for rule in group}
        for group in (state.initializers, state.rules)
    )
    if len(rules) < len({id(rule) for rule in state.rules}):
        raise UsageError(f"Two rules of {machine.__name__} have one __name__. Rename one.")
    # A ready-made rule calls the user's method of the same name.
    methods = (getattr(machine, name, None) for name in rules)
    functions = [rule.function for rule in state.rules] + list(filter(isfunction, methods))
    files = frozenset(unwrap(function).__code__.co_filename for function in functions)
    return Rules(initializers, rules, state.invariants, files)


def has_members_for(machine: StateMachine, rule: Rule) -> bool:
    return all(machine.bundle(bundle.name) for bundle in rule.bundles)


def members(machine: StateMachine, strategy: Strategy) -> list[str] | None:
    """The names in a bundle. None for any other strategy, a mapped or filtered bundle too."""
    if not isinstance(strategy, Bundle) or strategy._transformations:
        return None
    return [reference.name for reference in machine.bundle(strategy.name)]


def take_member(machine: StateMachine, bundle: Any, name: str) -> Any:
    if bundle.consume:
        machine.bundle(bundle.name).remove(VarReference(name))
    return machine.names_to_values[name]


def add_to_bundles(machine: StateMachine, rule: Rule, number: int, result: object) -> None:
    results = result.values if isinstance(result, MultipleResults) else (result,)
    for target in rule.targets:
        for index, value in enumerate(results):
            name = f"{target}_{number}" + (f"_{index}" if index else "")
            machine.names_to_values[name] = value
            machine.bundle(target).append(VarReference(name))


def is_data(strategy: Strategy) -> bool:
    return type(strategy) is type(st.data())


def named_rule(name: str, function: Callable[..., None], arguments: Mapping[str, Strategy]) -> Any:
    """A rule that findings call `name`, which leaves that attribute free for a user's method."""

    def call(machine: StateMachine, **given: Any) -> None:
        function(machine, **given)

    call.__name__ = name
    return rule(**arguments)(call)  # type: ignore[call-overload]


@cache
def own_attributes() -> frozenset[str]:
    """Those that Hypothesis gives every instance."""
    bare = type("Bare", (StateMachine,), {"rule": named_rule("rule", print, {})})
    return frozenset(vars(bare()))


def one_of(values: Sequence[Any]) -> Strategy:
    return st.sampled_from(list(values))


def list_of(items: Strategy, most: int) -> Strategy:
    return st.lists(items, min_size=1, max_size=most)


def some_of(parts: Sequence[Sequence[Any]], most: int) -> Strategy:
    """Lists of about 3/4 of `most` tuples, with one value of each part, all equally likely.

    Each tuple is one draw of bytes, which a shrink can drop without moving the others.
    """

    def decoded(drawn: bytes) -> list[tuple[Any, ...]]:
        shares = (int.from_bytes(drawn[at : at + 2]) / (1 << 16) for at in range(1, len(drawn), 2))
        pairs = zip(parts, shares, strict=True)
        return [tuple(part[int(share * len(part))] for part, share in pairs)] * (drawn[0] >= 64)

    slot = st.binary(min_size=1 + 2 * len(parts), max_size=1 + 2 * len(parts))
    return st.tuples(*[slot] * most).map(lambda slots: [x for s in slots for x in decoded(s)])


def mapping_of(keys: Strategy, values: Strategy, most: int) -> Strategy:
    return st.dictionaries(keys, values, min_size=1, max_size=most)


# Settings


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a machine's `@settings` and `@seed`, the profile and pytest's options ask for."""

    seed: int | None = None
    """None leaves the choice to the caller."""
    examples: int | None = None
    steps: int | None = None
    """Like `examples`, None until the user has any settings."""
    steps_are_default: bool = True
    phases: frozenset[str] = frozenset(phase.name for phase in Phase)
    verbose: bool = False
    report_multiple_bugs: bool = True


def settings_of(
    machine: type[StateMachine], own: settings | None = None
) -> tuple[Settings, Database | None]:
    own = own or machine.TestCase.settings
    now: settings = own or settings()
    _refuse_what_cannot_work(machine, now, own is not None)
    built_in = own is None and settings.get_current_profile_name() in ("default", "ci")
    built_in &= (now.max_examples, now.stateful_step_count) == (_DEFAULT_EXAMPLES, _DEFAULT_STEPS)
    forced = hypothesis.core.global_force_seed
    seeds = getattr(machine, "_hypothesis_internal_use_seed", None), forced
    seed = next((each for each in seeds if each is not None), 0 if now.derandomize else None)
    if seed is not None and not (isinstance(seed, int) and 0 <= seed < 1 << 63):
        seed = Random(repr(seed)).getrandbits(63)
    chosen = Settings(
        seed=seed,
        examples=None if built_in else now.max_examples,
        steps=None if built_in else now.stateful_step_count,
        steps_are_default=now.stateful_step_count == _DEFAULT_STEPS,
        phases=frozenset(phase.name for phase in now.phases),
        verbose=now.verbosity in (Verbosity.verbose, Verbosity.debug),
        report_multiple_bugs=now.report_multiple_bugs,
    )
    return chosen, None if forced is not None else now.database


def _refuse_what_cannot_work(machine: type[StateMachine], now: settings, own: bool) -> None:
    name = machine.__name__
    if getattr(machine, "_hypothesis_internal_use_reproduce_failure", None):
        raise UsageError(
            f"@reproduce_failure cannot hold a crash. Remove it from {name}, and run the "
            "`faultfs replay CASE` that the failure printed."
        )
    if getattr(machine, "hypothesis_explicit_examples", None):
        raise UsageError(
            f"@example cannot give the steps of a machine. Remove it from {name}, and keep a "
            "case with faultfs.regression_tests()."
        )
    if now.backend != "hypothesis":
        raise UsageError(
            f"The backend {now.backend!r} would not repeat a history from its seed. "
            f'Give {name} @settings(backend="hypothesis").'
        )
    # A profile's deadline is meant for other tests: Hypothesis's own machines have none either.
    inherited = (settings().deadline, _DEFAULTS.deadline, None)
    if own and now.deadline not in inherited:
        raise UsageError(
            f"A deadline cannot apply to {name}, whose examples each recover many states. "
            "Remove it, and set timeout_seconds, the limit for one step or recovery."
        )


@dataclass
class Statistics:
    """What `event` and `target` have said, for `--hypothesis-show-statistics`."""

    examples: list[tuple[bool, float, tuple[str, ...]]] = field(default_factory=list)
    """Whether each failed, its seconds and its events."""
    scores: dict[str, float] = field(default_factory=dict)

    def add(self, other: "Statistics") -> None:
        self.examples += other.examples
        for label, score in other.scores.items():
            self.scores[label] = max(score, self.scores.get(label, score))

    def publish(self, findings: int, stopped_because: str) -> None:
        cases = [
            {"status": "interesting" if failed else "valid", "runtime": seconds, "events": events}
            | {"drawtime": float("nan")}
            for failed, seconds, events in self.examples
        ]
        phase = {
            "test-cases": cases,
            "duration-seconds": sum(seconds for _, seconds, _ in self.examples),
            "distinct-failures": findings,
        }
        summary = {"generate-phase": phase, "targets": self.scores}
        note_statistics(summary | {"stopped-because": stopped_because})  # type: ignore[arg-type]


# Drawing


@dataclass
class Drawn:
    value: Any
    choices: Choices
    depends_on_machine: bool


class Draws:
    """One test case of Hypothesis's engine. A draw that is turned down does not end it."""

    def __init__(self, data: DataObject, notes: list[str]) -> None:
        self._data, self._case, self._notes = data, data.conjecture_data, notes
        self._case.max_length = _MAX_CHOICE_BYTES
        self._case.mark_invalid = _turn_down  # type: ignore[method-assign]
        self._case.target_observations = _Highest()

    def draw(self, strategy: Strategy, machine: StateMachine | None = None) -> Drawn:
        case, start, watched = self._case, self.position, _Watched(machine)
        case.hypothesis_runner = watched
        # A value must follow from its own choices, and `st.uuids()` shares one source.
        case._shared_strategy_draws.clear()
        try:
            value = self._data.draw(strategy)
        except UnsatisfiedAssumption:
            raise Unfit from None
        if value is watched:
            return Drawn(machine, self.choices_since(start), True)
        return Drawn(value, self.choices_since(start), watched.was_used)

    def pick(self, weights: Sequence[float]) -> int:
        """An index. It is drawn as bytes, which are uniform where Hypothesis's integers are not."""
        bounds = list(accumulate(weights))
        return bisect(bounds, bounds[-1] * int.from_bytes(self._data.draw(_TWO_BYTES)) / (1 << 16))

    @property
    def position(self) -> int:
        return len(self._case.nodes)

    def choices_since(self, position: int) -> Choices:
        return tuple(node.value for node in self._case.nodes[position:])

    @property
    def scores(self) -> dict[str, float]:
        """The highest that `target` was given, by label."""
        return dict(self._case.target_observations)

    @property
    def events(self) -> tuple[str, ...]:
        return tuple(k if v == "" else f"{k}: {v}" for k, v in sorted(self._case.events.items()))

    def take_notes(self) -> list[str]:
        """What `note` was given since the last call, under `with_notes`."""
        notes, self._notes[:] = self._notes[:], []
        return notes

    @contextmanager
    def _current(self) -> Iterator[None]:
        # Constants come from whichever modules are imported, which differs between workers.
        provider: Any = type(self._case.provider)
        draw_constant = provider._maybe_draw_constant
        provider._maybe_draw_constant = lambda *args, **keywords: None
        _running.append(self)
        try:
            yield
        finally:
            _running.pop()
            provider._maybe_draw_constant = draw_constant
            self._case.target_observations = self.scores


_running: list[Draws] = []


def current_draws() -> Draws:
    """The innermost test case."""
    return _running[-1]


def _turn_down(*args: Any, **keywords: Any) -> NoReturn:
    raise Unfit


class _Highest(dict[str, int | float]):
    """Hypothesis takes one score for a label, but one test case here runs many histories."""

    def __contains__(self, label: object) -> bool:
        return False

    def __setitem__(self, label: str, score: int | float) -> None:
        super().__setitem__(label, max(score, self.get(label, score)))


class _Watched:
    """Stands for the machine in `st.runner()` and bundles, and knows whether it was used."""

    def __init__(self, machine: StateMachine | None) -> None:
        self.was_used, self._watched = False, machine

    def __getattr__(self, name: str) -> Any:
        if self._watched is None:
            raise Unfit
        self.was_used = True
        return getattr(self._watched, name)


# Running test cases


class _Escape(BaseException):
    """Carries an exception past Hypothesis, which would shrink and report it."""


class _StillFails(Exception):
    pass


def _test(body: Callable[[DataObject], None], **changes: Any) -> Callable[[], None]:
    def test(data: DataObject) -> None:
        try:
            body(data)
        except (StopTest, _StillFails):
            raise
        except BaseException as error:
            raise _Escape(error) from None

    changes = {"database": None, "verbosity": Verbosity.quiet} | changes
    chosen = settings(
        _DEFAULTS,
        deadline=None,
        derandomize=False,
        backend="hypothesis",
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        **changes,
    )
    return chosen(given(st.data())(test))


def _run(test: Callable[[], None]) -> None:
    try:
        test()
        return
    except _Escape as escape:
        error = escape.args[0]
    raise error


def _seeded(test: Callable[[], None], seed: object) -> Callable[[], None]:
    return hypothesis.seed(str(seed))(test)


def in_test_case(seed: object, work: Callable[[], Result]) -> Result:
    """Run `work` in a test case with fresh draws, where `assume`, `event` and the rest work."""
    results: list[Result] = []

    def body(data: DataObject) -> None:
        if data.draw(st.booleans()):  # Hypothesis begins with a case of only the simplest values
            with Draws(data, [])._current():
                results.append(work())

    _run(_seeded(_test(body, max_examples=2, phases=[Phase.generate]), seed))
    (result,) = results
    return result


def maximize(seed: object, cases: int, work: Callable[[], None]) -> None:
    """Run `work` in so many test cases, which Hypothesis steers toward high `target` scores."""

    def body(data: DataObject) -> None:
        with Draws(data, [])._current():
            work()

    try:
        _run(_seeded(_test(body, max_examples=cases, phases=[Phase.generate, Phase.target]), seed))
    except Flaky:
        raise InconclusiveError(
            "The same rules and arguments led to different states. The store and the machine "
            "must be deterministic."
        ) from None


def _with_choices(choices: Choices, work: Callable[[Draws], Result], **changes: Any) -> Result:
    results: list[Result] = []
    notes: list[str] = []

    def body(data: DataObject) -> None:
        notes.clear()
        with (draws := Draws(data, notes))._current():
            results.append(work(draws))

    blob = hypothesis.core.encode_failure((*choices, *_SIMPLEST))
    test = hypothesis.reproduce_failure(hypothesis.__version__, blob)(_test(body, **changes))
    with suppress(DidNotReproduce), with_reporter(lambda text: notes.append(str(text))):
        _run(test)
    if not results:
        raise Unfit
    return results[0]


def draw_again(choices: Choices, strategy: Strategy, machine: StateMachine) -> tuple[Drawn, Draws]:
    """The value that these choices give. One of `st.randoms()` goes on drawing from the rest."""
    return _with_choices(choices, lambda draws: (draws.draw(strategy, machine), draws))


@contextmanager
def rejecting_overruns() -> Iterator[None]:
    """Around a rule, in which a value from `draw_again` can run out of choices."""
    try:
        yield
    except StopTest:
        if _running and current_draws()._case.frozen:
            raise
        raise Unfit from None


def with_simplest(work: Callable[[], Result]) -> Result:
    """Run `work` in a test case that draws only the simplest values."""
    return _with_choices((), lambda draws: work())


def with_notes(work: Callable[[], Result]) -> Result:
    """Run `work` as Hypothesis runs a failure for the last time, when `note` is heard."""
    return _with_choices((), lambda draws: work(), verbosity=Verbosity.normal)


def overhear() -> Callable[[], tuple[list[str], tuple[str, ...], dict[str, float]]]:
    """Only for a fork of a test case. Its result takes the new notes, events and scores."""
    draws, notes = current_draws(), list[str]()

    def take() -> tuple[list[str], tuple[str, ...], dict[str, float]]:
        said = notes[:], draws.events, draws.scores
        for each in (notes, draws._case.events, draws._case.target_observations):
            each.clear()
        return said

    take()
    hypothesis.control.current_build_context().is_final = True
    vars(hypothesis.control)["report"] = notes.append  # the usual one is silent in a quiet test
    return take


def say(notes: Sequence[str], events: Sequence[str], scores: Mapping[str, float]) -> None:
    """Repeat in this test case what `overhear` has taken."""
    for text in notes:
        note(text)
    for text in events:
        hypothesis.event(text)
    for label, score in scores.items():
        hypothesis.target(score, label=label)


class _Preloaded(InMemoryExampleDatabase):
    def __init__(self, entry: bytes) -> None:
        super().__init__()
        self._entry = entry

    def fetch(self, key: bytes) -> list[bytes]:
        return [self._entry]


def shrink_choices(choices: Choices, fails: Callable[[], bool]) -> None:
    """Have Hypothesis shrink what `fails` draws. Its last call is with the smallest that fails."""

    def body(data: DataObject) -> None:
        with Draws(data, [])._current():
            if fails():
                raise _StillFails

    # Hypothesis takes an entry that is used up exactly as one that has been shrunk before.
    database = _Preloaded(choices_to_bytes((*choices, *_SIMPLEST)))
    test = _test(body, database=database, phases=[Phase.reuse, Phase.shrink])
    test._hypothesis_internal_use_seed = 0  # type: ignore[attr-defined]  # @seed drops the database
    with suppress(_StillFails, Flaky, hypothesis.errors.Unsatisfiable):
        _run(test)
