"""Real indexes' file lists with the set that each request should get, from ROCMLOCK_TESTS_INDEXES.

Each JSON file has `index_url`, `layout`, `files`, what the `general` index offers, and a `request`
with its `expected_pins` and the words that the output `mentions`, or else `fails`. Each of its
`variants` overrides some of those.
"""

import json
import os
from pathlib import Path

import pytest

from rocmlock.accelerators import gpus, presets
from tests.support import recorded, tools

pytestmark = pytest.mark.tools

FOLDER = os.environ.get("ROCMLOCK_TESTS_INDEXES")
PATHS = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []


def cases():
    for path in PATHS:
        recording = json.loads(path.read_text())
        for name, variant in {"plain": {}, **recording.get("variants", {})}.items():
            request = recording["request"] | variant.get("request", {})
            yield pytest.param(recording | variant | {"request": request}, id=f"{path.stem}-{name}")


def through_its_preset(request):
    """Replace an address by the preset that leads to it for this target, if one does."""
    family = gpus.family_of(gpus.parse_archs(request["arch"])[0])
    for name, preset in presets.PRESETS.items():
        if presets.expand(preset.url, request["rocm"], family) == request["index"]:
            return request | {"index": name}
    return request


def test_the_recordings_are_there():
    tools.need(PATHS, "recorded indexes in ROCMLOCK_TESTS_INDEXES", see="docs/development.md")
    assert list(cases())


@pytest.mark.parametrize("case", list(cases()))
def test_request(user, upstream, case):
    recorded.serve(upstream, case)
    user.settings(**through_its_preset(case["request"]))
    if case.get("fails"):
        output = user.fails("lock")
    else:
        done = user("lock")
        output, pins, expected = done.stdout + done.stderr, user.pins(), case["expected_pins"]
        assert {name: pins.get(name) for name in expected} == expected
    assert [word for word in case.get("mentions", []) if word not in output] == []
