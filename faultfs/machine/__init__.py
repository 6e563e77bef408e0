"""Crash tests of a store, written as a Hypothesis state machine.

The user's side is `base`, `terms` and `testing`. A `history` runs `steps` on a simulated disk, and
`sweep` cuts it everywhere. `examples` chooses the histories, `shrink` reduces a failing one,
`verify` spreads the work and gathers the report, and `replay` runs a saved case. Only
`hypothesis_api` imports Hypothesis.
"""
