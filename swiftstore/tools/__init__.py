"""Backup, restore, salvage and the benchmark."""
