"""The single-environment scenarios of astral-sh/packse, from the folder in ROCMLOCK_TESTS_PACKSE."""

import os
import tomllib
from pathlib import Path

import pytest

from rocmlock.resolver.explain.conflict import Unsatisfiable
from tests.support import tools
from tests.support.memory import MemoryProvider

pytestmark = pytest.mark.tools

FOLDER = os.environ.get("ROCMLOCK_TESTS_PACKSE")
PATHS = sorted(Path(FOLDER).glob("*/*.toml")) if FOLDER else []
PEP_440 = "PEP 440 admits a pre-release when nothing else satisfies; uv wants an opt-in"
DIFFERENCES = {
    "package-only-prereleases-in-range": PEP_440,
    "transitive-package-only-prereleases-in-range": PEP_440,
    "transitive-prerelease-and-stable-dependency": PEP_440,
    "transitive-prerelease-and-stable-dependency-many-versions": PEP_440,
    "transitive-prerelease-and-stable-dependency-many-versions-holes": PEP_440,
    "only-wheels-no-binary": "there is no switch that refuses wheels",
    "python-less-than-current": "uv ignores an upper bound on Python; pip, in the image, does not",
}


def expected_difference(path):
    """An xfail that only the opposite verdict satisfies, and no crash or timeout."""
    if tomllib.loads(path.read_text())["expected"]["satisfiable"]:
        raises = Unsatisfiable
    else:
        raises = pytest.RaisesExc(pytest.fail.Exception, match="DID NOT RAISE")
    return pytest.mark.xfail(reason=DIFFERENCES[path.stem], raises=raises, strict=True)


def scenarios():
    for path in PATHS:
        marks = [expected_difference(path)] if path.stem in DIFFERENCES else []
        yield pytest.param(path, id=path.stem, marks=marks)


def test_the_suite_is_there_and_has_every_listed_difference():
    tools.need(PATHS, "packse's scenarios in ROCMLOCK_TESTS_PACKSE", see="docs/development.md")
    assert DIFFERENCES.keys() <= {path.stem for path in PATHS}


@pytest.mark.parametrize("path", list(scenarios()))
def test_scenario(path):
    scenario, provider = tomllib.loads(path.read_text()), MemoryProvider()
    for name, package in scenario.get("packages", {}).items():
        for version, facts in package["versions"].items():
            extras = facts.get("extras", {})
            requires = facts.get("requires", []) + [
                f'{r}; extra == "{e}"' for e in extras for r in extras[e]
            ]
            tags = facts.get("wheel_tags", ["py3-none-any"]) * facts.get("wheel", True)
            for suffix in [f"-{tag}.whl" for tag in tags] + [".tar.gz"] * facts.get("sdist", True):
                provider.add(
                    name,
                    version,
                    requires,
                    extras,
                    facts.get("requires_python"),
                    suffix,
                    facts.get("yanked", False),
                )
    python = (scenario.get("environment", {}) | scenario.get("resolver_options", {})).get(
        "python", "3.12"
    )
    expected = scenario["expected"]
    no_build = bool(scenario.get("resolver_options", {}).get("no_build"))
    if expected["satisfiable"]:
        pins = provider.solve(scenario["root"]["requires"], python, no_build=no_build)
        assert pins == expected.get("packages", pins) and pins
    else:
        with pytest.raises(Unsatisfiable) as raised:
            provider.solve(scenario["root"]["requires"], python, no_build=no_build)
        assert len(raised.value.facts) <= 10 and raised.value.hint
