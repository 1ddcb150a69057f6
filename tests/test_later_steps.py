"""What the emitted lines leave behind for the rest of a Dockerfile."""

import re
import shutil

import pip
import pytest
from uv import find_uv_bin

from tests.support import projects
from tests.support.wheels import wheel

#: Each installs the folder `$NAME`. The base image has pip 23 and setuptools 66.
INSTALLS = {
    "old_editable": "pip install $FROM -e",
    "old_unisolated": "pip install $FROM --no-build-isolation",
    "new_editable": "env PYTHONPATH=/current python3 -m pip install $FROM -e",
    "new_unisolated": "env PYTHONPATH=/current python3 -m pip install $FROM --no-build-isolation",
    "uv_editable": "uv pip install --python /opt/venv $FROM -e",
    "uv_unisolated": "uv pip install --python /opt/venv $FROM --no-build-isolation",
}


def test_every_way_to_install_a_project_still_works(user, nightly, upstream, engine):
    upstream.pypi.add(projects.backend())
    user.settings(["torch", "tiny"])("lock")
    shutil.copytree(pip.__path__[0], user.root / "later/current/pip")
    shutil.copy(find_uv_bin(), user.root / "uv")
    for file in (projects.backend(), wheel("einops", "1"), wheel("torch", "2.9.0")):
        user.write(f"later/links/{file.filename}", file.data)
    steps = ["COPY later /", "COPY uv /usr/local/bin/", 'ENV FROM="--no-index --find-links /links"']
    for name, command in INSTALLS.items():
        build = "import torch" if name.endswith("unisolated") else None
        user.write_all(projects.project(name, ["torch", "einops"], build=build), f"later/{name}")
        steps.append(f"RUN {command} /{name}")
    setup = "import setuptools, torch\nsetuptools.setup(name='legacy', py_modules=['legacy'], install_requires=['torch'])"
    user.write_all({"setup.py": setup, "legacy.py": ""}, "later/legacy")
    steps.append("RUN cd /legacy && python3 setup.py -q install")
    modules = ", ".join([*INSTALLS, "legacy", "einops", "torch"])
    steps.append(f"RUN cd /tmp && python3 -c 'import {modules}; print(torch.__version__)'")
    assert user.build(after="\n".join(steps)).count("\n2.6.0.dev20241122+rocm6.2\n") == 1


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_comment_for_an_editable_project_can_be_followed(user, upstream, engine, installer):
    projects.publish(upstream, "einops 1")
    user.write_all(projects.project("app", ["einops"]))
    user.settings(["-e ."], index="none")("lock")
    shutil.copy(find_uv_bin(), user.root / "uv")
    lines = user("dockerfile", "--installer", installer).stdout
    [step] = re.findall(r"^# +(RUN .*)", lines, re.M)
    after = f"WORKDIR /src\nCOPY . .\n{step}"
    after += "\nRUN cd / && python3 -c 'import app, einops; print(app.__file__)'"
    assert "/src/src/app.py" in user.build("COPY uv /usr/local/bin/", after, lines)
