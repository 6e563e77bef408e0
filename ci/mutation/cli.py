"""Puts bugs into the store, for the machine to find, and into the code that judges and tallies,
for the known-answer tests to find.

It exits 1 if a survivor is not explained in ci/mutation/survivors.toml or judging_survivors.toml.
"""

import argparse
import os
import re
import resource
import sys
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ci.mutation.campaign import Campaign
from ci.mutation.judge import HANG, NO_IMPORT, NO_VERDICT, Kill
from ci.mutation.known_answers import KnownAnswers
from ci.mutation.mutants import Mutant, judging_mutants, mutmut_mutants, sync_removals
from ci.mutation.plan import UnsoundError
from faultfs.cli.options import DEFAULT_OUT
from faultfs.processes.pool import Died, Executor, open_executor

UNEXPLAINED = "UNEXPLAINED"
HARMFUL = "harmful"
_STORE_READINGS = "survivors.toml"
_EXAMPLES = 75
"""About as many as a default run has on two cores."""
_MEMORY_BYTES = 2 * 2**30


class Part(NamedTuple):
    mutants: Callable[[], list[Mutant]]
    grouped: bool


PARTS = {"syncs": Part(sync_removals, False), "mutmut": Part(mutmut_mutants, True)}
JUDGING = "judging"


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m ci.mutation", description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*PARTS, JUDGING], help="all by default")
    parser.add_argument("--examples", type=int, default=_EXAMPLES, metavar="N", help="of the plan")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--only", type=re.compile, metavar="REGEX", help="in the mutant's name")
    parser.add_argument("--alone", action="store_true", help="never try survivors in groups")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), metavar="N")
    parser.add_argument("--results", type=Path, default=DEFAULT_OUT / "mutation.json")
    return parser.parse_args(argv)


def main(caller: Path, argv: list[str]) -> int:
    args = parse(argv)
    path = caller / args.results
    path.parent.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    explained = True
    with open_executor(args.workers) as executor:
        if args.part in (None, JUDGING):
            explained &= _judging(executor, args.only)
        campaign = Campaign(path, args.seed, args.examples, executor)
        for name in (name for name in PARTS if args.part in (None, name)):
            part = PARTS[name]
            mutants = [m for m in part.mutants() if not args.only or args.only.search(m.name)]
            if not mutants:
                continue
            try:
                campaign.run(mutants, _is_harmless, grouped=part.grouped and not args.alone)
            except UnsoundError as error:
                sys.exit(f"{error} Run faultfs verify, and mend that first.")
            print(f"\n{name}: seed {args.seed}, up to {args.examples} examples")
            explained &= summarise(mutants, campaign.results.kills)
    return 0 if explained else 1


def _judging(executor: Executor, only: re.Pattern[str] | None) -> bool:
    tests = KnownAnswers()
    if failed := tests.learn():
        sys.exit(f"With no mutant, {failed} fails. Mend that first.")
    mutants = [mutant for mutant in judging_mutants() if not only or only.search(mutant.name)]
    if not mutants:
        return True
    kills = {}
    results = executor.map(tests.failure, mutants, ordered=False)
    for done, (mutant, cause) in enumerate(results, 1):
        if cause:
            kills[mutant.name] = Kill(0, HANG if isinstance(cause, Died) else cause)
        else:
            print(f"{done} of {len(mutants)}, alive: {mutant.name}", file=sys.stderr, flush=True)
    print(f"\n{JUDGING}: {len(tests)} known-answer tests")
    return summarise(mutants, kills, "judging_survivors.toml")


def summarise(
    mutants: Sequence[Mutant], kills: Mapping[str, Kill], readings: str = _STORE_READINGS
) -> bool:
    """Print the counts and the survivors, and return whether each of those is explained."""
    causes = Counter(kills[mutant.name].cause for mutant in mutants if mutant.name in kills)
    others = {cause: causes.pop(cause, 0) for cause in (HANG, NO_IMPORT, NO_VERDICT)}
    kinds = {m.name: kind_of(m, readings) for m in mutants if m.name not in kills}
    print(f"{len(mutants)} mutants, {len(kinds)} survived")
    print(f"killed by a failure: {causes.total()} {dict(causes.most_common(12))}")
    print(f"killed otherwise: {others}")
    for kind, count in Counter(kinds.values()).most_common():
        print(f"\n{kind}: {count}")
        print(*(f"  {name}" for name in kinds if kinds[name] == kind), sep="\n")
    return UNEXPLAINED not in kinds.values()


def _is_harmless(mutant: Mutant) -> bool:
    return not kind_of(mutant, _STORE_READINGS).startswith((UNEXPLAINED, HARMFUL))


@cache
def _patterns(readings: str) -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_name(readings).read_text())


def kind_of(mutant: Mutant, readings: str) -> str:
    for kind, patterns in _patterns(readings).items():
        if any(re.search(pattern, mutant.name) for pattern in patterns):
            return kind
    return UNEXPLAINED


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
