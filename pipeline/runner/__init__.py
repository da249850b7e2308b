"""Runs a command: the stages, their order, and the worker processes that do their work."""
