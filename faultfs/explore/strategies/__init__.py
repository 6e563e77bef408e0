"""The ways of choosing states. To add one, write its file and list it here.

They take turns in this order. Each model begins with another of the first five.
"""

from faultfs.explore.exposure import Exposure
from faultfs.explore.scope import Scope, Strategy
from faultfs.explore.strategies import (
    all_data_lost,
    all_garbled,
    all_kept,
    all_lost,
    all_names_lost,
    all_torn,
    call_destroyed,
    call_garbled,
    call_kept,
    call_lost,
    call_torn,
    every_state,
    few_deviations,
    kill_among_stores,
    kill_between,
    kill_inside,
    mixed,
    one_file,
    reused,
    size_lost,
    uniform,
)

KILL: list[Strategy[Scope]] = [
    kill_between.STRATEGY,
    kill_inside.STRATEGY,
    kill_among_stores.STRATEGY,
]

POWER: list[Strategy[Exposure]] = [
    all_lost.STRATEGY,
    all_data_lost.STRATEGY,
    call_kept.STRATEGY,
    all_torn.STRATEGY,
    all_garbled.STRATEGY,
    call_torn.STRATEGY,
    call_lost.STRATEGY,
    all_names_lost.STRATEGY,
    call_garbled.STRATEGY,
    call_destroyed.STRATEGY,
    size_lost.STRATEGY,
    reused.STRATEGY,
    all_kept.STRATEGY,
    mixed.STRATEGY,
    one_file.STRATEGY,
    uniform.STRATEGY,
    every_state.STRATEGY,
    few_deviations.STRATEGY,
]
