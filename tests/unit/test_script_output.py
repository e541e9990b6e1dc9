"""The output forms and rule selection that scripts and CI systems use."""

import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from kubectl_gputop.commands.check import CheckResult
from kubectl_gputop.model.findings import Finding, JobRef, Severity, Verdict
from kubectl_gputop.model.results import Header
from kubectl_gputop.render.check_reports import to_annotations, to_metrics, to_summary
from lab.processes import free_port
from tests.support import node, pod

HOSTILE = 'a%0A\n::error::b | <img src=x> "\\'


@pytest.fixture
def cluster():
    pods = [pod("default/train", 1), pod("default/serve", 1)]
    pods[0]["metadata"]["labels"] = {"example.com/team": "nlp"}
    return [node(gpus=2), *pods]


@pytest.fixture
def hostile_result():
    job = JobRef("default", HOSTILE, "Pod", ("a", "b"))
    findings = tuple(
        Finding(id="gpu-xid", severity=Severity.ERROR, note="", message=HOSTILE, jobs=(job,), uuid=uuid)
        for uuid in "ab"
    )
    return CheckResult(header=Header(now=1), verdict=Verdict.FAILED, findings=findings, failing=(Severity.ERROR,))


@pytest.mark.parametrize(
    "output",
    [
        "jsonpath",
        "jsonpath={.a",
        "jsonpath={.a[}",
        "jsonpath={end}",
        "jsonpath={range .a}",
        "jsonpath={.a[?(@.b=1)]}",
        "jsonpath={.a[x y]}",
        "jsonpath-file=missing",
        "custom-columns=NAME",
        "custom-columns=,",
    ],
)
def test_a_bad_template_is_a_usage_error(cli, output):
    assert "--output" in cli("job -o", output, code=2).err


def test_a_template_may_come_from_a_file(over, cluster, tmp_path):
    (tmp_path / "template").write_text("{range .items[*]}{.name}{.missing};{end}")
    assert over(cluster, f"job --sort-by name -o jsonpath-file={tmp_path}/template").out == "serve;train;"


def test_custom_columns_mark_missing_values(over, cluster):
    result = over(cluster, r"job --sort-by name --no-headers -o custom-columns=N:.name,T:.labels.example\.com/team")
    assert result.rows == [["serve", "<none>"], ["train", "nlp"]]


def test_a_label_becomes_a_column(over, cluster):
    header, *rows = over(cluster, "job -L example.com/team").out.splitlines()
    assert next(row for row in rows if "train" in row).index("nlp") == header.index("TEAM")


def test_check_selects_jobs_by_label(over, cluster):
    assert "Passed: 1 job" in over(cluster, "check -A --only job-failed -l example.com/team=nlp").out
    assert "no GPU job" in over(cluster, "check -A --only job-failed -l example.com/team=none", code=3).out


def test_a_rule_without_data_is_unknown_only_if_it_is_named(over, cluster):
    over(cluster, "check --only job-failed,gpu-unclaime?")
    over(cluster, "check --only job-failed,gpu-unclaimed", code=3)


def test_skip_narrows_a_pattern(over, cluster):
    checks = over(cluster, "check --only job-f* --skip job-finished-holding -o json").json["checks"]
    assert [check["id"] for check in checks if check["status"] != "skipped"] == ["job-failed"]


@pytest.mark.parametrize("flags", ["--only cpu-*", "--skip cpu-*", "--skip *", "--only gpu-hot --skip gpu-*"])
def test_patterns_that_leave_nothing_to_check_are_refused(cli, flags):
    assert not cli(f"check {flags}", code=2).out


def test_outside_text_starts_no_workflow_command(hostile_result):
    lines = to_annotations(hostile_result).splitlines()
    assert len(lines) == 3 and lines[1].startswith("::error title=gpu-xid::a%250A")
    assert lines[0].startswith("::error title=gputop::Failed")


def test_outside_text_makes_no_markup(hostile_result):
    html = MarkdownIt().enable("table").render(to_summary(hostile_result))
    assert "<img" not in html and html.count("&lt;img src=x&gt;") == 4 and html.count("<tr>") == 3


def test_findings_with_equal_labels_share_a_series(hostile_result):
    families = {family.name: family.samples for family in text_string_to_metric_families(to_metrics(hostile_result))}
    (sample,) = families["gputop_finding"]
    assert sample.labels["job"].endswith('<img src=x> "\\')
    assert [sample.labels["verdict"] for sample in families["gputop_check_verdict"] if sample.value] == ["failed"]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("github", "::error title=gputop::Could not tell"),
        ("markdown", "**Could not tell"),
        ("prometheus", '"unknown"} 1'),
    ],
)
def test_a_report_is_written_without_a_cluster(cli, output, expected):
    server = f"https://127.0.0.1:{free_port()}"
    assert expected in cli(f"check -A -s {server} --token t --request-timeout 1s -o {output}", code=3).out


@pytest.mark.parametrize(
    ("template", "code"),
    [
        ("{" + "[*]" * 100 + "}", 0),
        ("{" + ".a" * 101 + "}", 2),
        ("{" + ".a" * 3000 + "}", 2),
        ("{.items[?(@" + ".a" * 3000 + ")]}", 2),
        ("{range @}" * 100 + "{" + "..a" * 100 + "}" + "{end}" * 100, 0),
        ("{range @}" * 3000 + "{end}" * 3000, 2),
    ],
    ids=range(6),
)
def test_a_very_deep_jsonpath_gets_an_answer_or_a_usage_error(cli, template, code):
    assert ("at most 100" in cli("host --demo -o", f"jsonpath={template}", code=code).err) is bool(code)
