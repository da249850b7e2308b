"""Finds few layers to move up in precision, so that a goal is met."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import progress

Group = tuple[str, ...]
_FIRST_GROUPS = 8
_RETURNS = 8
"""How many of the moved groups are tried back in low precision."""


def ranked(names: Sequence[str], measure: Callable[[Group], float], trials: int) -> dict[Group, float]:
    """Groups of neighbours, the most sensitive first. With too few trials for all, the worst groups are split most."""
    count = len(names) if len(names) <= trials else _FIRST_GROUPS
    found: dict[Group, float] = {}
    waiting = [tuple(names[len(names) * i // count : len(names) * (i + 1) // count]) for i in range(count)]
    countdown = progress.Countdown("ranking layers by sensitivity, trial", min(trials, len(names)))
    for trial in range(max(trials, count)):
        if not waiting:
            worst = max((group for group in found if len(group) > 1), key=found.__getitem__, default=None)
            if worst is None or trial + 2 > trials:
                break
            del found[worst]
            waiting = [worst[: len(worst) // 2], worst[len(worst) // 2 :]]
        countdown.step()
        group = waiting.pop(0)
        found[group] = measure(group)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def fewest(groups: Sequence[Group], meets: Callable[[frozenset[str]], bool]) -> frozenset[str] | None:
    """Few names whose move meets the goal, given that moving none does not. None if one group cannot even be left."""
    countdown = progress.Countdown("moving layers up, trial", 2 * len(groups).bit_length() + _RETURNS)

    def tried(moved: Sequence[Group]) -> bool:
        names = frozenset(name for group in moved for name in group)
        countdown.step()
        return meets(names)

    failing, enough = 0, 1
    while True:
        enough = min(enough, len(groups) - 1)
        if enough <= failing:
            return None
        if tried(groups[:enough]):
            break
        failing, enough = enough, 2 * enough
    while enough - failing > 1:
        middle = (failing + enough) // 2
        failing, enough = (failing, middle) if tried(groups[:middle]) else (middle, enough)
    moved = list(groups[:enough])
    # The ranking came from few samples and from each group alone, so the last move may have made earlier ones idle.
    for group in list(reversed(moved[:-1]))[:_RETURNS]:
        if tried(rest := [other for other in moved if other != group]):
            moved = rest
    return frozenset(name for group in moved for name in group)
