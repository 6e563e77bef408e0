"""Frozen values: directory trees, the operations on them, and recordings of those."""
