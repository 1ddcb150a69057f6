"""`why`: the chains from the settings to a package."""

import shutil

import pytest

from tests.support import projects
from tests.support.projects import project, publish
from tests.support.wheels import wheel


@pytest.mark.slow
def test_chains_with_extras_groups_and_settings(user, upstream, nightly, snapshot):
    publish(upstream, "pillow 9")
    upstream.pypi.add(
        wheel(
            "lib",
            "1",
            ["numpy>=1.20", 'torchvision; extra == "vision"', "cv>=4"],
            extras=["vision"],
        ),
        wheel(
            "kernels", "1", ["triton>=3", "lib<2", "pillow<9", "yaml>=5", "numpy; os_name == 'nt'"]
        ),
    )
    group = '[dependency-groups]\ndev = ["kernels", "numpy>=2"]\n'
    user.write_all(project("app", ["lib[vision]>=1"], more=group))
    keys = {"constraints": ["numpy<3"], "overrides": ["pillow==9"], "exclude": ["cv"]}
    user.settings(["-e ."], groups=["dev"], provided=["yaml==6"], **keys)("lock")
    upstream.log.clear()
    names = ("NumPy", "triton", "pillow", "cv", "yaml", "app")
    snapshot("why", "\n".join(user("why", name).stdout for name in names))
    assert "did you mean `numpy`?" in user.fails("why", "nunpy")

    shutil.rmtree(user.mirror)
    done = user("why", "numpy")
    assert "lib 1 requires numpy\n" in done.stdout and "torchvision" in done.stdout
    assert "shown by name only" in done.stderr
    assert upstream.log == [] and not user.mirror.exists()


@pytest.mark.slow
def test_nameless_and_dynamic_sources_and_other_targets(user, new_user, upstream):
    publish(upstream, "base 1", "new 1")
    user.write_all(project("app", ["base"], dynamic=True))
    user.write_all(project("tool", ["base"], dynamic=True), "libs/one")
    repository = projects.commit(new_user(), project("fork", ["base>=1"]))
    lines = [".", "./libs/one", repository, "new; python_version >= '3.12'"]
    user.settings(lines, index="none")("lock")
    tree = user("why", "base").stdout
    assert "fork 1.0 requires base>=1\n│  └─ rocmlock.toml, line 1 asks for fork\n" in tree
    assert "tool (folder) requires base\n   └─ rocmlock.toml, line 1 asks for tool\n" in tree
    user.settings([".", lines[-1]], index="none", python=["3.11", "3.12"])("lock")
    assert "this project's build backend asks for base" in user("why", "base", "py3.11").stdout
    assert "`rocmlock why new rocm6.2-gfx942-py3.12`" in user.fails("why", "new", "py3.11")
    assert "asks for new" in user("why", "new", "rocm6.2-gfx942-py3.12").stdout


def test_a_dense_graph_with_a_cycle_takes_one_line_for_each_requirement(user, upstream):
    count = 20
    needs = {n: [f"p{m}" for m in range(n + 1, count)][:3] or ["p0"] for n in range(count)}
    upstream.pypi.add(*(wheel(f"p{n}", "1", needs[n]) for n in needs))
    user.settings(["p0"], index="none")("lock")
    lines = user("why", f"p{count - 1}").stdout.splitlines()
    assert sum(" requires " in line for line in lines) == sum(map(len, needs.values()))
    assert lines[-1] == "(*) its dependents are shown above"
