"""Whatever nights an index has, a conflict's message has facts, and they agree with its cause."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmlock.errors import Error
from tests.support.memory import MemoryProvider
from tests.support.wheels import wheel

NIGHTS = ["20241111", "20241112", "20241113"]
LINES = {"torch": "2.6.0", "torchvision": "0.21.0", "torchaudio": "2.6.0"}
nights = st.sampled_from(NIGHTS)


def version(name, night, is_amds):
    return f"{LINES[name]}+rocm6.2.0a{night}" if is_amds else f"{LINES[name]}.dev{night}+rocm6.2"


@st.composite
def cases(draw):
    """Draw an index with gaps, the nights that each package has on it, and some requirements."""
    provider, is_amds = MemoryProvider(), draw(st.booleans())
    listed = {name: sorted(draw(st.sets(nights, min_size=1))) for name in LINES}
    for name in LINES:
        for night in listed[name]:
            if name == "torch":
                choices = [[], [], [], ["gone"]]
            else:
                choices = [[], ["torch"], [f"torch=={version('torch', night, is_amds)}"]]
            provider.add(name, version(name, night, is_amds), draw(st.sampled_from(choices)))
    requirements = []
    for name in draw(st.lists(st.sampled_from(list(LINES)), min_size=1, unique=True)):
        pin = draw(st.none() | nights)
        requirements.append(f"{name}=={version(name, pin, is_amds)}" if pin else name)
    return provider, listed, requirements


@pytest.mark.slow
@settings(max_examples=250)
@given(cases())
def test_a_conflict_has_facts_that_agree_with_its_cause(case):
    provider, listed, requirements = case
    try:
        provider.solve(requirements)
    except Error as error:
        cause, facts, hint = error.cause, list(error.facts), error.hint
    else:
        return
    assert cause and hint and facts and all(fact.strip() for fact in facts)
    if cause == "the requirements conflict":
        named = set(re.findall(r"torch\w*|gone", " ".join(facts)))
        assert len(named) > 1, facts
    if "ROCm packages must all come from one build" in facts:
        assert len(set(re.findall(r"202411\d\d", " ".join(facts).replace("-", "")))) > 1, facts
    if cause.startswith("no night has"):
        _, *names = facts[0].split()
        rows = [fact.split() for fact in facts if re.match(r"\d{4}-", fact)]
        assert rows and cause.endswith(", ".join(names))
        for night, *cells in rows:
            assert "-" in cells
            assert cells == ["yes" if night.replace("-", "") in listed[n] else "-" for n in names]


def test_a_misspelt_extra_is_refused_and_a_dropped_one_is_not(user, upstream):
    needs = ['loop; extra == "standard"']
    upstream.pypi.add(wheel("server", "1", needs, extras=["standard"]), wheel("loop", "1"))
    error = user.settings(["server[standrd]"]).fails("lock")
    assert "server 1 has no extra `standrd`" in error and "write `standard`" in error
    stderr = user.settings(["server[standard,cli]"])("lock").stderr
    assert "warning: server 1 has no extra `cli`" in stderr and "loop" in user.pins()
