"""An example, late in a timed run, that tries the kinds of state that chance has not brought."""

from collections.abc import Mapping

from faultfs.machine.examples import Example, variations
from faultfs.machine.gather import Gatherer


class Completing(Example):
    _phase_states = 2

    def __init__(self, gatherer: Gatherer, lacking: Mapping[str, frozenset[str]]) -> None:
        """`lacking` has the faults to complete, each with the phases that it has met."""
        super().__init__(gatherer)
        self._faults = {"sweep" if fault in ("kill", "power") else fault for fault in lacking}
        for fault, phases in lacking.items():
            gatherer.tried[fault] |= phases

    def _take_turn(self) -> None:
        for name in dict.fromkeys(name for name in variations(self._job) if name in self._faults):
            if self._gatherer.phases:
                self._in_every_phase(name, self._number)
            else:
                self._short(name)
