import signal
import subprocess
import sys

import pytest

from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.selectors import parse_selector
from kubectl_gputop.model.units import duration, parse_duration
from tests.running import Gputop

OTHER_COMMANDS = ("why", "fit", "node", "device", "host", "idle", "usage", "check", "doctor")


@pytest.mark.parametrize(
    "line",
    [
        "-n nlp --demo -o name",
        "-n nlp jobs --demo -oname",
        "--demo -o=name job --namespace=nlp",
        "-nnlp --demo=true -o name job",
    ],
)
def test_flags_stand_before_or_after_the_command(cli, line):
    assert cli(line).out.splitlines()[0] == "pytorchjob.kubeflow.org/llama"


def test_a_flags_value_is_not_taken_for_the_command(cli):
    assert "No GPU jobs found in namespace node" in cli("-n node --demo").err


@pytest.mark.parametrize(
    "line",
    [
        "llama",
        "job -o xml",
        "job --interval 0",
        "job -i pod",
        "job a/b/c",
        "job -l a=(",
        "job x -l a",
        "job -n A/..",
        "job --nope",
    ],
)
def test_wrong_usage_exits_2_in_one_line(cli, line):
    result = cli(line, "--demo", code=2)
    assert result.out == ""
    assert result.err.splitlines()[-1].startswith("error: ")


@pytest.mark.parametrize(("by", "key"), [("gpus", "requestedGpus"), ("duty", "dutyCyclePercent")])
def test_sorting_puts_the_largest_first_and_the_unknown_last(cli, by, key):
    values = [job[key] for job in cli(f"-A --demo -o json --sort-by {by}").items]
    known = [value for value in values if value is not None]
    assert len(set(known)) > 2
    assert (None in values) is (by == "duty")  # The suspended job has no duty cycle.
    assert values[: len(known)] == sorted(known, reverse=True)


def test_no_headers_prints_only_rows(cli):
    assert {len(row) > 8 for row in cli("--demo --no-headers").rows} == {True}
    assert cli("--demo --no-headers").rows[0][:2] == ["nlp", "llama"]


def test_without_a_kubeconfig_it_says_what_to_do(cli):
    assert "no kubeconfig found" in cli("job", code=3).err


def test_help_loads_no_client_library():
    script = "import sys; from kubectl_gputop.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "Examples:" in loaded
    assert not loaded & {"kubernetes", "requests", "urllib3", "yaml", "textual", "rich"}


def test_in_a_pipe_it_prints_frames_and_ends_quietly_when_the_pipe_closes():
    gputop = Gputop()
    command = gputop.command("--demo --refresh --interval 100ms")
    with subprocess.Popen(
        command, env=gputop.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        lines = [process.stdout.readline() for _ in range(40)]
        process.stdout.close()
        assert process.wait(60) == 0
        assert len(process.stderr.read().splitlines()) == 1
    assert sum(line.startswith("NAMESPACE") for line in lines) >= 3
    assert "\x1b" not in "".join(lines)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("a=1", True),
        ("a==2", False),
        ("a!=2,b", True),
        ("!b", False),
        ("a in (1, 2)", True),
        ("c notin (1)", True),
        ("a>0", True),
        ("b=", True),
    ],
)
def test_label_selectors(text, matches):
    assert parse_selector(text).matches({"a": "1", "b": ""}) is matches


@pytest.mark.parametrize("text", ["a=1,", "a in 1", "=1", "a>b", "a b"])
def test_what_is_not_a_selector(text):
    with pytest.raises(UsageError):
        parse_selector(text)


def test_durations():
    assert [parse_duration(text) for text in ("90", "1h30m", "1.5d", "200ms", "1x", "-1s")] == [
        90,
        5400,
        129600,
        0.2,
        None,
        None,
    ]
    assert [duration(seconds) for seconds in (-3, 119, 2460, 9000, 86400, 800000)] == [
        "0s",
        "119s",
        "41m",
        "2h30m",
        "24h",
        "9d",
    ]


def imported_by(line):
    script = f"import sys; from kubectl_gputop.cli.main import run; run({line.split()}); print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_a_plain_job_table_imports_only_what_it_uses():
    loaded = imported_by("-oname -A --demo") | imported_by("job -A --demo")
    others = [f"{package}.{name}" for package in ("cli", "commands") for name in OTHER_COMMANDS]
    views = [
        f"render.{name}"
        for name in ["checks", "doctor", "explanations", "fit", "groups", "hosts", "idle", "nodes", "periods", "usage"]
    ]
    unused = [
        *others,
        *views,
        "accounting.periods",
        "collect.recorder",
        "hosts",
        "live.caches",
        "live.frames",
        "scheduling",
        "tui",
    ]
    assert "kubectl_gputop.render.jobs" in loaded
    assert not loaded & {f"kubectl_gputop.{name}" for name in unused}
    assert not loaded & {"jinja2", "jsonpath", "plotille", "psutil", "rich", "textual", "xml", "yaml"}


# The entry point is run as its script runs it, and Ctrl-C arrives while a module is being imported.
INTERRUPTED_IMPORT = """
import sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            raise KeyboardInterrupt

sys.meta_path.insert(0, Interrupter())
from kubectl_gputop.cli.{entry} import main
main()
"""


@pytest.mark.parametrize(
    ("entry", "module", "code"),
    [
        ("main", "subprocess", 130),
        ("main", "click", 130),
        ("main", "urllib3", 130),
        ("complete", "click", -signal.SIGINT),
    ],
)
def test_ctrl_c_during_the_imports_prints_no_traceback(entry, module, code):
    script = INTERRUPTED_IMPORT.format(entry=entry, module=module)
    process = subprocess.run([sys.executable, "-c", script, "job", "--demo"], capture_output=True, text=True)
    assert (process.returncode, process.stderr.strip()) == (code, "")


def test_options_lists_the_metrics_flags_and_then_the_connection_flags(cli):
    text = cli("options").out
    assert text.index("--source") < text.index("--owner-key") < text.index("--kubeconfig") < text.index("--token T")
