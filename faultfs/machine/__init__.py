"""Crash tests of a store, written as a Hypothesis state machine.

The user's side is `base`, `terms` and `testing`. A `history` runs `steps` on a simulated disk, and
`sweep` and `judge` hand it to the engine to be cut everywhere. `examples` chooses the histories,
`gather` tallies them, `findings` makes cases of what fails, and `subject` ties these to the
engine's run. `recorded` runs a machine under strace, and `ready` holds the ready-made ones. Only
`hypothesis_api` imports Hypothesis.
"""
