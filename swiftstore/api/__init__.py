"""The store as programs use it: one engine, shared by threads."""
