import threading

from kubectl_gputop.collect.latest import BackgroundCache
from kubectl_gputop.model.errors import GputopError


def refuse():
    raise GputopError("throttled")


def test_it_fetches_no_more_often_than_asked():
    latest, counter = BackgroundCache(), iter(range(100))
    assert [latest.get(lambda: next(counter), 3600) for _ in range(3)] == [0, 0, 0]
    assert latest.get(lambda: next(counter), 0, patient=True) == 1


def test_a_failure_keeps_the_last_value_and_backs_off():
    latest = BackgroundCache()
    latest.get(lambda: "old", 0)
    assert (latest.get(refuse, 0, patient=True), str(latest.error)) == ("old", "throttled")
    assert latest.get(lambda: "too soon", 0, patient=True) == "old"


def test_a_stalled_fetch_is_not_waited_for():
    latest = BackgroundCache()
    latest.get(lambda: "old", 0)
    assert latest.get(threading.Event().wait, 0) == "old"
