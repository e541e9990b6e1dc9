import contextlib

import pytest

from kubectl_gputop.demo import objects
from lab.control_plane import ControlPlane
from lab.monitoring import Monitoring, Store, expose
from tests.running import Gputop


@pytest.fixture(scope="session")
def stack():
    with contextlib.ExitStack() as running:
        yield running


@pytest.fixture(scope="session")
def plane(stack, tmp_path_factory):
    started = ControlPlane(tmp_path_factory.mktemp("plane"), stack)
    started.api.define(
        *(("kubeflow.org/v1", kind) for kind in ("PyTorchJob", "TFJob", "Notebook")),
        ("kubeflow.org/v2beta1", "MPIJob"),
        ("example.org/v1", "Experiment"),
    )
    return started


@pytest.fixture(scope="session")
def prometheus_server(stack, tmp_path_factory):
    return Monitoring(tmp_path_factory.mktemp("prometheus"), stack)


@pytest.fixture(scope="session")
def victoria_server(stack, tmp_path_factory):
    return Monitoring(tmp_path_factory.mktemp("victoria"), stack, victoria=True)


@pytest.fixture
def api(plane):
    yield plane.api
    plane.api.clear()


@pytest.fixture
def prometheus(plane, api, prometheus_server):
    """A Prometheus behind a Service that gputop has to find."""
    expose(plane, "monitoring/prometheus-server", prometheus_server.port, port=80)
    yield prometheus_server
    prometheus_server.clear()


@pytest.fixture(params=["prometheus", "victoria"])
def store(request, plane, api):
    server = request.getfixturevalue(f"{request.param}_server")
    expose(plane, "monitoring/vmsingle-main" if server.victoria else "monitoring/prometheus-k8s", server.port)
    yield server
    server.clear()


@pytest.fixture
def remember(plane, api, tmp_path, cleanup):
    """Starts a store of the test's own with these series, behind a Service."""

    def start(series, victoria=False):
        server = Store(tmp_path / "store", cleanup, [], victoria)
        server.load(series)
        expose(plane, "monitoring/vmsingle-main" if victoria else "monitoring/prometheus-k8s", server.port)
        return server

    return start


@pytest.fixture
def gputop(plane, api):
    return Gputop(KUBECONFIG=plane.kubeconfig)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as running:
        yield running


@pytest.fixture
def grant(api):
    """Lets a user do things, in one namespace or in all."""
    version, granted = "rbac.authorization.k8s.io/v1", []

    def add(user, resources, verbs=("get", "list", "watch"), namespace=None):
        granted.append(name := f"test-{len(granted)}")
        kind, path = ("Role", f"{namespace}/{name}") if namespace else ("ClusterRole", name)
        rules = [{"apiGroups": ["*"], "resources": list(resources), "verbs": list(verbs)}]
        subjects = [{"kind": "User", "name": user}]
        api.create(
            objects.make(version, kind, path, 0, rules=rules),
            objects.make(version, f"{kind}Binding", path, 0, roleRef={"kind": kind, "name": name}, subjects=subjects),
        )

    return add
