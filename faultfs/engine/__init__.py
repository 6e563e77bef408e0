"""One run loop, sweep, tally, case builder and replay, for every subject and fault."""
