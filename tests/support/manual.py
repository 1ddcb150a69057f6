"""Running the `console` blocks of the docs, and holding them to what `rocmlock` prints.

A line `…` stands for any lines. UPDATE_SNAPSHOTS=1 writes the output of every other `rocmlock`
command into the page.
"""

import os
import re

from tests.support.tools import DOCS, blocks

ANY = "…\n"
_STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
_MARK = "@@ status"
#: 6 October 2026, at noon.
_NOW = 1791288000
#: Hashes and ids follow from every byte of a lock, a key or an image.
_VARYING = re.compile(r"\b(?=\d*[a-f]|\d{8}  )[0-9a-f]{8,64}\b|(?<=SHA256:)[\w+/]{43}|[\d.]+ kB\b")


def stop_the_clocks(user):
    """Make dates repeat, and keep out the lines that only a slow run prints."""
    (clock := user.home / "clock").touch()
    user.env |= {"TEST_NOW": str(_NOW), "TEST_CLOCK_FILE": str(clock)}
    user.env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{_NOW} +0000")
    return user


def follow(user, page, chosen=slice(None), prelude=""):
    """Run some of a page's blocks in one shell, and return what each command printed."""
    found = blocks(page)[chosen]
    steps = [step for block in found for step in _STEP.findall(block)]
    assert steps
    script = "".join(f"{{ {command}\n}} 2>&1; echo {_MARK} $?\n" for command, _ in steps)
    parts = re.split(rf"{_MARK} (\d+)\n", user.sh("bash", "-c", f"{prelude}\n{script}").stdout)
    outputs = [_as_at_home(text, user) for text in parts[:-1:2]]
    for (command, shown), output, status in zip(steps, outputs, parts[1::2], strict=True):
        assert (status != "0") == ("error:" in shown), f"{command}\n{output}"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        _write_outputs(page, found, outputs)
        return outputs
    for (command, shown), output in zip(steps, outputs, strict=True):
        if command.startswith("rocmlock "):
            pattern = "(?s:.*)".join(re.escape(_steady(part)) for part in shown.split(ANY))
            assert re.fullmatch(pattern, _steady(output)), f"{page}: $ {command}\n{output}"
    return outputs


def _as_at_home(text, user):
    """Put a short path for the test's own, on the line that it would then have stayed on."""
    home = re.escape(str(user.home))
    text = re.sub(rf"\n +(?={home})", " ", text) if user.home.name in text else text
    text = re.sub(rf"({home}\S*)\n +(?=(differs|is|has|and) )", r"\1 ", text)
    return text.replace(str(user.home), "/home/you")


def _steady(text):
    return " ".join(_VARYING.sub("#", text).split())


def _write_outputs(page, found, outputs):
    waiting, text = iter(outputs), (DOCS / page).read_text()

    def with_output(step):
        output = next(waiting)
        is_written = step[1].startswith("rocmlock ") and ANY not in step[2]
        return f"$ {step[1]}\n{output}" if is_written else step[0]

    for block in found:
        text = text.replace(
            f"```console\n{block}```", f"```console\n{_STEP.sub(with_output, block)}```", 1
        )
    (DOCS / page).write_text(text)
