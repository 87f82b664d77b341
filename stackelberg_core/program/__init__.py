"""Modules, the graph between them, and running a row through it."""
