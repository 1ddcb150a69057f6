"""Two users in one group's mirror, each with a umask that would shut the other out."""

import os

import pytest

from tests.support.builds import fat
from tests.support.user import finish, wait_for

GROUP = 4000
#: Runs rocmlock. Before each thing that it does to a file, it looks for a folder that the group
#: cannot write to, or a key that it cannot read. It fails at the first one.
WATCHED = """
import os, sys, threading
from rocmlock.cli import main

root, turn = os.environ["ROCMLOCK_MIRROR"], threading.Lock()

def closed_paths():
    for folder, _, names in os.walk(root):
        keys = [] if folder.endswith("/incoming") else [f"{folder}/{name}" for name in names]
        for path, needed in [(folder, 0o2070), *((key, 0o040) for key in keys)]:
            try:
                if os.stat(path).st_mode & needed != needed:
                    yield path
            except FileNotFoundError:
                pass

def watch(event, arguments):
    if event in ("open", "os.chmod", "os.mkdir", "os.rename", "os.link"):
        if str(arguments[0]).startswith(root):
            with turn:
                for path in closed_paths():
                    print("closed:", path, file=sys.stderr, flush=True)
                    os._exit(9)

sys.addaudithook(watch)
main()
"""


@pytest.fixture
def shared(tmp_path):
    folder = tmp_path / "shared"
    folder.mkdir(), folder.chmod(0o2770)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("first", ["lock", "import", "copy"])
def test_nothing_is_closed_to_the_group_even_for_a_moment(user, upstream, shared, first):
    fat(upstream, ["20241111"])
    user.settings(["torch"])("lock"), user("bundle", "create", "all.tar")
    commands = {
        "lock": ["lock"],
        "import": ["bundle", "import", "all.tar"],
        "copy": ["mirror", "copy", user.mirror, shared],
    }
    user.env["ROCMLOCK_MIRROR"] = str(shared)
    user.sh("python", "-c", WATCHED, *commands[first], umask=0o077)
    [page] = shared.glob("pages/*")
    page.write_text("damaged")
    user.sh("python", "-c", WATCHED, "mirror", "verify", umask=0o077)
    assert list(shared.glob("damaged/pages/*"))


def test_two_users_lock_at_once(root, new_user, nightly, shared):
    os.chown(shared, 0, GROUP), shared.chmod(0o2770)
    first, second = new_user().settings(), new_user().settings()
    for uid, user in ((4001, first), (4002, second)):
        user.env["ROCMLOCK_MIRROR"] = str(shared)
        user.sh("chown", "-R", str(uid), user.home)
        # They may read anything, as they must to reach this test's folders, and write as usual.
        user.prefix = [
            *("sh", "-c", 'umask 077 && exec "$@"', "sh"),
            *("setpriv", f"--reuid={uid}", f"--regid={GROUP}", "--clear-groups"),
            *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
        ]
    with first.start("lock", env={"TEST_HOLD_AT": "/shared/records/"}) as locking:
        wait_for(locking, "held")
        second("lock")
        assert finish(locking) == 0
    assert first.lock_bytes() == second.lock_bytes()
