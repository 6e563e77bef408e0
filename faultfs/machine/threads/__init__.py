"""Runs a machine's threads one at a time, in an order that a case can hold. See docs/threads.md."""
