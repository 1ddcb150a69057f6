"""`bisect`: finding the first night on which a command fails."""

import shutil
import signal

import pytest

from tests.support.builds import commit_of, days, fat
from tests.support.user import finish, wait_for
from tests.support.wheels import wheel


def judge(first_bad, extra=""):
    """A command that notes each night it sees, and fails from `first_bad` on."""
    code = (
        "import sys, torch, numpy; night = torch.__version__[9:17]; assert numpy.__version__ == '2.1.3'\n"
        f"print(night, file=open('runs', 'a'), flush=True)\n{extra}\nsys.exit(night >= '{first_bad}')"
    )
    return "--", "python", "-c", code


@pytest.mark.slow
@pytest.mark.parametrize("half_pruned", [False, True])
def test_bisect_on_sixty_nights(user, upstream, half_pruned):
    nights = days("2024-10-01", 60)
    index = fat(upstream, nights)
    index.delete("20241007|20241112|torchvision.*202410(15|16|31)")
    if half_pruned:
        old = [f"torch==2.6.0.dev{n}" for n in nights[:30] if index.matching(f"torchvision.*{n}")]
        user.settings(
            target=[{"name": pin[-8:], "requirements": [pin, "torchvision"]} for pin in old]
        )("lock")
        shutil.rmtree(user.root / "locks")
        index.delete("202410")
    user.settings()("lock")
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    before = user.lock_bytes()
    done = user("bisect", "--good", "2024-10-01", "--bad", "latest", *judge("20241017"))
    commits = "..".join(commit_of(f"2.6.0.dev202410{day}+rocm6.2") for day in (14, 17))
    assert (
        done.stdout
        == f"PyTorch commits: {commits}\nlast good night: 2024-10-14\nfirst bad night: 2024-10-17\n"
    )
    runs = user.read("runs").split()
    assert (
        "trying latest" in done.stderr
        and runs[:2] == [nights[0], nights[-1]]
        and len(runs) <= 2 + 8
    )
    assert user.lock_bytes() == before


@pytest.mark.slow
def test_bisect_skips_checks_its_ends_and_resumes(user, nightly):
    user.settings()("lock")
    ends = "bisect", "--good", "20241111", "--bad", "20241122"
    assert "--good 2024-11-11 is bad" in user.fails(*ends, *judge("20240101"))
    assert "--bad 2024-11-22 is good" in user.fails(*ends, *judge("20250101"))
    (user.root / "runs").unlink()

    stall = "if night == '20241114' and not __import__('os').path.exists('go'): print('stalled', file=sys.stderr, flush=True); input()"
    command = judge("20241116", f"{stall}\nif night == '20241115': sys.exit(125)")
    with user.start(*ends, *command) as process:
        wait_for(process, "stalled")
        process.send_signal(signal.SIGINT)
        process.wait()
        assert finish(process) == 130
    user.write("go", "")
    done = user("bisect", "--json", *ends[1:], *command, status=1)
    assert '"first_bad": "2024-11-16"' in done.stdout and '"2024-11-15"' in done.stdout
    assert "may be one that was skipped\n  2024-11-15\n" in done.stderr
    runs = user.read("runs").split()
    assert [night for night in set(runs) if runs.count(night) > 1] == ["20241114"]
    user.settings(skip_nights=["2024-11-15"])
    done = user("bisect", "--good", "20241114", "--bad", "20241116", *command)
    assert done.stdout.endswith("first bad night: 2024-11-16\n")
