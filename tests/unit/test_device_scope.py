"""`device` lists the whole cluster, or else the context's namespace."""

import pytest

from kubectl_gputop.cli.session import Session
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.errors import HttpError
from tests.support import node, pod


class GuardedApi(SimulatedApi):
    def __init__(self, may_list):
        super().__init__(lambda: [node(), pod("team/train", 2), pod("other/secret", 1)])
        self._may_list = may_list

    def request(self, path, *args, **kwargs):
        if path.startswith("/api/v1/") and not self._may_list(path):
            raise HttpError(403, "forbidden", path.rpartition("/")[2])
        return super().request(path, *args, **kwargs)


@pytest.fixture
def device(cli, monkeypatch):
    def invoke(may_list, flags="", code=0, namespace="team"):
        monkeypatch.setattr(Session, "client", KubeClient(GuardedApi(may_list), "test", namespace))
        return cli(f"device --source none -o json {flags}", code=code)

    return invoke


def in_team(path):
    return "/namespaces/team/" in path


def holders(result):
    return {holder["pod"] for item in result.items for holder in item["holders"]}


def test_an_administrator_sees_the_whole_cluster_whatever_the_contexts_namespace(device):
    result = device(lambda path: True)
    assert (holders(result), result.json["complete"]) == ({"train", "secret"}, True)


@pytest.mark.parametrize("may_list", [in_team, lambda path: not path.endswith("/nodes")])
def test_any_other_user_sees_the_contexts_namespace_and_is_told_so(device, may_list):
    result = device(may_list)
    assert (holders(result), result.json["complete"], result.warnings) == ({"train"}, False, ["forbidden"])
    assert "only the devices of namespace team" in result.err


@pytest.mark.parametrize(("name", "expected"), [("n1", {"train"}), ("n2", set())])
def test_that_user_can_name_a_node(device, name, expected):
    assert holders(device(in_team, f"--node {name}")) == expected


@pytest.mark.parametrize("flags", ["-A", "-n other"])
def test_a_scope_that_was_asked_for_is_never_replaced(device, flags):
    assert "403 Forbidden" in device(in_team, flags, code=3).err


def test_a_user_who_may_not_see_the_contexts_namespace_is_advised_to_name_one(device):
    assert "-n NAMESPACE" in device(in_team, code=3, namespace="default").err
