"""Chooses the precision of each layer by measured error."""
