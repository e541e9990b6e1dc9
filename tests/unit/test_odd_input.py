"""Absurd flags, edited CSV files, broken cards and invalid text give the right value or the true reason."""

import json

import pytest
import yaml

from kubectl_gputop.render.documents import to_json, to_yaml
from lab.smi import Card, as_xml
from tests.support import pick


@pytest.fixture
def read(cli, tmp_path):
    def invoke(content):
        (tmp_path / "saved").write_text(content, encoding="utf-8")
        return cli("host -o json --input", tmp_path / "saved")

    return invoke


@pytest.mark.parametrize("value", ["nan", "inf", "1e308", "9999999d", "9" * 400])
@pytest.mark.parametrize(
    "flag", ["job --interval", "job --request-timeout", "job x --since", "idle --for", "idle --below", "check --wait"]
)
def test_an_absurd_value_is_a_usage_error(cli, flag, value):
    assert flag.split()[-1] in cli(flag, value, "--demo", code=2).err


def test_a_duration_that_is_too_long_names_the_limit(cli):
    cli("host --demo --interval 1157d")
    assert "at most 1157d" in cli("host --demo --interval 1158d", code=2).err


@pytest.mark.parametrize(
    "content",
    [
        "index,name,power.draw [W]\n0,H200,6.2740E+02\n1,H200,70\nTotal,,697.4\n",
        "index;name;power.draw [W]\n0;H200;6,274e2\n1;H200;70 W\n;Average:;348,7\n",
        "uuid,power.draw [W],note\nGPU-1,627.4,\nGPU-2,7E+01,max\nTOTAL,697.4\n",
        "name,power.draw [W],pci.bus_id\nH200,627.4,0:1:0.0\nH200,70,0:2:0.0\nSum,697.4,\n",
        "host,index,power.draw [W]\nmax,0,627.4\nmax,1,70\nTotal,,697.4\n",
    ],
)
def test_a_summary_row_is_no_gpu_and_an_exponent_is_a_number(read, content):
    result = read(content)
    assert ([device["powerWatts"] for device in result.items], result.warnings) == ([627.4, 70], [])


def test_the_only_row_without_an_id_gets_a_warning(read):
    result = read("index,power.draw [W]\n0,100\n1,70\n,170\n")
    assert (len(result.items), result.warnings, result.json["complete"]) == (3, ["input"], False)


@pytest.mark.parametrize(
    ("action", "is_broken"),
    [("Reset", True), ("Reboot", True), ("Drain P2P", True), ("None", False), ("N/A", False), ("[N/A]", False)],
)
def test_a_recovery_action_is_the_cards_error(read, action, is_broken):
    xml = as_xml([Card(0), Card(1)]).replace("</gpu>", f"<gpu_recovery_action>{action}</gpu_recovery_action></gpu>", 1)
    for content in (xml, f"index, gpu_recovery_action\n0, {action}\n1, None\n"):
        first, second = (device["error"] for device in read(content).items)
        assert (first, second) == (f"the driver asks for a recovery action: {action}" if is_broken else None, None)


def test_an_older_driver_asks_for_a_reset(read):
    status = "<gpu_reset_status><reset_required>Yes</reset_required></gpu_reset_status></gpu>"
    xml = as_xml([Card(0), Card(1)]).replace("</gpu>", status, 1)
    for content in (xml, "index, reset_status.reset_required\n0, Yes\n1, No\n"):
        assert [device["error"] for device in read(content).items] == ["the driver asks for a reset", None]


def test_an_accent_is_one_character_however_it_was_saved(read):
    assert pick(read("host, index, fan.speed\njose\u0301, 0, 1\n").items[0], "node", "index") == ("jos\xe9", 0)


def test_a_lone_surrogate_becomes_a_question_mark():
    document, expected = {"a\udc80": ["b\ud800", "\U0001f600 \\ud800"]}, {"a?": ["b?", "\U0001f600 \\ud800"]}
    assert json.loads(to_json(document, one_line=False)) == json.loads(to_json(document, one_line=True)) == expected
    assert yaml.safe_load(to_yaml(document)) == expected
