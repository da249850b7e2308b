"""Proves that two traces compute the same thing at some sizes, by bringing both to one form."""

from __future__ import annotations

import random
from typing import Any

from ...sizes.formula import Formula, all_of, negation
from ...sizes.space import SizeSpace
from ...tracing.trace import Trace
from .reading import Reader
from .terms import Term, Terms

_SAMPLES = 32
_ATTEMPTS = 8


def are_same(own: Trace, other: Trace, domain: Formula, space: SizeSpace) -> bool:
    """Whether `other` computes what `own` does at every size of a domain, in which `own` was traced.

    False means only that no proof was found.
    """
    generator, profile = random.Random(0), space.profile
    anywhere = [{n: generator.choice(dim.sizes) for n, dim in profile.dims.items()} for _ in range(_SAMPLES)]
    examples = space.solve(domain).examples
    samples = [sizes | examples[index % len(examples)] for index, sizes in enumerate(anywhere)]
    for _ in range(_ATTEMPTS):
        terms, numbers = Terms(samples), dict[Term, Any]()
        if Reader(own, terms, numbers, is_own=True).outputs() != Reader(other, terms, numbers, is_own=False).outputs():
            return False
        # Enumerating the region is the costly part, so it waits until all else agrees.
        refutations = (space.solve(all_of([domain, negation(each)])).examples for each in terms.assumed)
        refuting = [anywhere[0] | found[0] for found in refutations if found]
        if not refuting:
            return True
        samples += refuting
    return False
