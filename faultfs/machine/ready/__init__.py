"""Machines whose rules are already written: a map of bytes, and a queue of them."""
