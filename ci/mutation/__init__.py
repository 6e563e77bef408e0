"""Bugs that nobody chose: in the store for the machine, and in the engine for its own tests."""
