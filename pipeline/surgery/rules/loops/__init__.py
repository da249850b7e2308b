"""Rules that take the place of a Loop."""

from .batch_loop import batch_loop

RULES = (batch_loop,)
