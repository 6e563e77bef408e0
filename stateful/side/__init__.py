"""The rules that work on a store of their own, and what they do to it."""
