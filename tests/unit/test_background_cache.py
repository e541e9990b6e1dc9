import threading

from kubectl_gputop.live.background import BackgroundCache
from kubectl_gputop.model.errors import GputopError


def refuse():
    raise GputopError("throttled")


def fetched(cache, fetch, max_age=0, block=True):
    cache.refresh(fetch, max_age)
    return cache.get(block)


def test_it_fetches_no_more_often_than_asked():
    cache, counter = BackgroundCache(), iter(range(100))
    assert [fetched(cache, lambda: next(counter), max_age=3600) for _ in range(3)] == [0, 0, 0]
    assert fetched(cache, lambda: next(counter)) == 1


def test_a_failure_keeps_the_last_value_and_backs_off():
    cache = BackgroundCache()
    fetched(cache, lambda: "old")
    assert (fetched(cache, refuse), str(cache.error)) == ("old", "throttled")
    assert fetched(cache, lambda: "too soon") == "old"


def test_a_stalled_fetch_is_not_waited_for():
    cache = BackgroundCache()
    fetched(cache, lambda: "old")
    assert fetched(cache, threading.Event().wait, block=False) == "old"
