"""Runs a typed graph on the CPU, and measures its error and its share of low precision."""
