"""Gives each batch of `data` the state that the batches before it leave, to calibrate and judge on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ... import progress
from ...checks.metrics import sample_count
from ...checks.references import Reference
from ...checks.state import CarriedState, sizes_of_call
from ...config import Config
from ...config.data_section import DataSettings
from ...config.profile import Profile
from ...data import batches
from ...graph.arrays import Feed, save_arrays
from ...graph.files import Document
from ...store.state import state_file_beside
from .emulate import Emulator, RunError


def stored_state(references: Path, stored: Sequence[Reference]) -> CarriedState | None:
    """As the export wrote it. The first call shows the number that fills each value which the state file lacks."""
    start = next((reference for reference in stored if reference.call == 1), None)
    if start is None:
        return None
    first = {name: x.reshape(-1)[0] for name, x in start.inputs().items() if name in start.carried and x.size}
    if (file := state_file_beside(references)).is_file():
        with np.load(file, allow_pickle=False) as archive:
            first |= dict(archive)
    return CarriedState(start.carried, first)


def with_carried_data(config: Config, exact: Document, state: CarriedState, folder: Path) -> Config:
    """A config whose `data` holds every input. It is written once, since calibration reads it many times."""
    folder.mkdir()
    feeds, samples = batches(config, state.pairs), 0
    for index, feed in enumerate(_carried(feeds, Emulator(exact), state, config.profile)):
        progress.note(f"carrying the state through batch {index + 1}")
        save_arrays(folder / f"{index:08}.npz", feed)
        if (samples := samples + sample_count(feed)) >= config.calibration.samples:
            break
    data = DataSettings(files=(str(folder.resolve()),), allow_nan=True)
    return replace(config, data=data, state=None, _declared=None)


def _carried(feeds: Iterable[Feed], emulator: Emulator, state: CarriedState, profile: Profile) -> Iterator[Feed]:
    """It starts again where the sizes change, and where the model can go no further, as with a full cache."""
    left: Feed = {}
    for feed in feeds:
        first = state.first_values(profile, sizes_of_call(profile, feed) or profile.corner("opt"))
        try:
            if not left or sizes_of_call(profile, feed | left) is None:
                left = first
            outputs = emulator.run(feed | left)
        except RunError:
            outputs = emulator.run(feed | (left := first))
        yield feed | left
        left = state.next_values(outputs)
