"""Calls of a module as its own program makes them: taken apart, recorded, and answered by an engine."""
