"""File names are parsed in cached parts, and must come out as `packaging` reads them whole."""

import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename

from rocmlock.wheel.artifact import SAFE_FILENAME, SAFE_NAME, parse_filename

NAMES = st.sampled_from(["a", "A_b", "a.b", "a__b", "a_", "a+b", ""])
VERSIONS = st.sampled_from(["0", "1.0", "1!2", "2.6.0.dev1+rocm6.2", "1_0", "1.", "v1", "x", ""])
PARTS = st.sampled_from(["py3", "py2.py3", "none", "any", "linux_x86_64", "1", "7b", ".", ""])


def by_packaging(filename):
    try:
        parsed = parse_wheel_filename(filename)
    except ValueError:
        return None
    return parsed if re.match(SAFE_FILENAME, filename) and re.match(SAFE_NAME, parsed[0]) else None


@settings(derandomize=True, max_examples=500, deadline=None)
@given(NAMES, VERSIONS, st.lists(PARTS, max_size=5))
@example("a", "0", ["py3", "none", "any"])
@example("A_b", "1.0", ["7b", "py2.py3", "none", "any"])
def test_a_wheels_name_means_what_it_does_to_packaging(name, version, rest):
    filename = "-".join([name, version, *rest]) + ".whl"
    assert parse_filename(filename) == by_packaging(filename)
