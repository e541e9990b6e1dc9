import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from lab.tools import UnavailableError

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The tests' processes are small and short-lived, so they trade memory for time. GOGC is for the servers.
gc.set_threshold(50_000)
os.environ.setdefault("GOGC", "400")

# Under nohup or in the background these are ignored, and the commands that the tests start would inherit that.
# A handler that does nothing is not inherited.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test sees the user's kubeconfig, ssh config, cache, proxy or settings."""
    for name in list(os.environ):
        unwanted = ("GPUTOP_", "PROMETHEUS_", "KUBE", "XDG_", "SSH_", "NO_COLOR", "COLUMNS", "LINES")
        if name not in ("GPUTOP_CONFORMANCE_DATA", "GPUTOP_TORCH_PYTHON") and (
            name.startswith(unwanted) or name.upper().endswith("_PROXY")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A missing program skips the test with the reason. In CI it fails."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(UnavailableError) and not os.environ.get("CI"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] or 0, str(call.excinfo.value))
    return report
