"""The ROCm version and the night that a package's version carries."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from rocmlock.accelerators.stamps import age_order, on_night, stamp_of


@pytest.mark.parametrize(
    ("name", "version", "rocm", "night"),
    [
        ("torch", "2.6.0.dev20241113+rocm6.2", (6, 2), "2024-11-13"),
        ("torch", "2.7.0.dev20250301+rocm6.2.4", (6, 2, 4), "2025-03-01"),
        ("torch", "2.10.0a0+rocm7.10.0a20251015", (7, 10, 0), "2025-10-15"),
        ("torch", "2.11.0.3+rocm10.1.0a20260831", (10, 1, 0), "2026-08-31"),
        ("torch", "2.13.0+rocm10.0.0", (10, 0, 0), None),
        ("torch", "2.7.0a0+rocmsdk20250709", (), "2025-07-09"),
        ("torch", "2.6.0+rocm6.4.1.git1ded221d", (6, 4, 1), None),
        ("torch", "2.9.1+rocm7.2.1.lw.gitff65f5bc", (7, 2, 1), None),
        ("triton", "3.5.0+gitc79db9c3.rocm7.10.0a20251015", (7, 10, 0), "2025-10-15"),
        ("triton", "3.7.1+git0263a6a6", (), None),
        ("triton-rocm", "3.1.0+ca20240101", (), None),
        ("rocm", "7.0.0rc20250728", (7, 0, 0), "2025-07-28"),
        ("rocm-sdk-core", "7.10.0rc0", (7, 10, 0), None),
        ("xformers", "0.0.32.post2", (), None),
    ],
)
def test_stamps(name, version, rocm, night):
    stamp = stamp_of(name, Version(version))
    assert (stamp.rocm, stamp.night) == (rocm, night and date.fromisoformat(night))


nights = st.dates(date(2023, 1, 1), date(2035, 1, 1))
forms = st.sampled_from(
    ["2.9.0.dev20240101+rocm7.14", "2.6.0.dev20240101+rocm10.0", "2.13.0a0+rocm7.1.0a20240101"]
)


@given(forms, nights, forms, nights)
def test_a_later_night_is_newer_whatever_its_version(form, night, other_form, other_night):
    ours, theirs = on_night(Version(form), night), on_night(Version(other_form), other_night)
    assert stamp_of("torch", ours).night == night
    assert night == other_night or (age_order("torch", ours) < age_order("torch", theirs)) == (
        night < other_night
    )
