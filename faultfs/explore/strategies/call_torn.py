"""One write is torn: it lacks its end, its start, a block or a sector, or has only one sector."""

from collections.abc import Iterator
from random import Random

from faultfs.explore.deviations import Deviations, Piece, data_of, lost, torn
from faultfs.explore.exposure import (
    SEVERAL_UNITS,
    Exposure,
)
from faultfs.explore.sampling import from_all_over, varied
from faultfs.explore.scope import Strategy
from faultfs.explore.state import Crash


def _crashes(scope: Exposure, op: int, random: Random) -> Iterator[Crash]:
    for number, at in enumerate(scope.cuts_of(op, random)):
        data = data_of(at.call(op))
        pieces = scope.rules.pieces(data)
        if len(pieces) < 2:  # it changes one unit at most, so a tear keeps all of it or nothing
            yield at.harm(lost(data))
            continue
        ways = [
            (at.harm(torn(pieces[n:])) for n in from_all_over(range(1, len(pieces)), random)),
            (at.harm(torn([piece])) for piece in from_all_over(pieces, random)),
            (at.keep_only_piece(*piece) for piece in from_all_over(pieces, random)),
        ]
        if len(data) > 1:
            ways.append(at.harm(lost([effect])) for effect in from_all_over(data, random))
        yield from varied(random, *ways[bool(number) :])
        if not number:
            yield from _while_it_is_the_last(scope.at(max(op + 1, scope.start)), pieces, random)


def _while_it_is_the_last(at: Deviations, pieces: list[Piece], random: Random) -> Iterator[Crash]:
    for count in from_all_over(range(1, len(pieces)), random):
        yield at.crash(torn(pieces[count:]))


STRATEGY: Strategy[Exposure] = Strategy(lambda scope: scope.calls(SEVERAL_UNITS), _crashes)
