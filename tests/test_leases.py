"""A command leaves no lease behind, although its threads may outlive a failure."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from rocmlock.errors import Error
from rocmlock.mirror.backends.folder import FolderBackend
from rocmlock.mirror.cache import Cache
from rocmlock.mirror.leases import COLLECTORS, WRITERS, Lease
from rocmlock.mirror.mirror import Mirror


@pytest.fixture
def said():
    return threading.Event()


@pytest.fixture
def mirror(tmp_path, said):
    reporter = SimpleNamespace(say=lambda text: said.set())
    return Mirror(FolderBackend(tmp_path / "mirror"), Cache(tmp_path / "cache", 0), reporter).open()


def test_a_thread_that_comes_after_the_end_gets_no_lease(mirror):
    mirror.transaction()
    mirror.close()
    with pytest.raises(Error, match="has ended"):
        mirror.transaction()
    assert not mirror.backend.list(WRITERS)


def test_a_thread_that_is_waiting_for_gc_gives_up_its_lease_at_the_end(mirror, said):
    collector = Lease.take(mirror.backend, COLLECTORS)
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(mirror.transaction)
            assert said.wait(30)
            mirror.close()
            assert not mirror.backend.list(WRITERS)
        finally:
            collector.release()
    assert "has ended" in waiting.exception().cause
