"""The cases of `adaline-xp report`, on every backend and with every peer."""

import pytest

from adaline_xp.machine import find_backends, on_gpu
from adaline_xp.measuring.cases import CASES, sized
from adaline_xp.measuring.timing import entries

#: A device's backends follow one another, since they share a case's rows.
ENTRIES = [
    entry
    for case in CASES
    for backend in sorted(find_backends()[0], key=on_gpu)
    for entry in entries(sized(case, backend), [backend])
]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda e: f"{e.case.name}-{e.backend}-{e.name}")
def test_a_case(race, entry):
    race.entry(entry)
