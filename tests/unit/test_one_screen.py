"""Each answer fits on one screen, with its verdict first."""

import pytest
from markdown_it import MarkdownIt

from kubectl_gputop.model.control_plane_messages import short_cause
from kubectl_gputop.render.widths import text_width
from tests.support import node, pytorch, waiting

# The shell's prompt takes one line, and the demo's notice another.
ROOM = 22
DEMO_JOBS = [
    "llama -n nlp",
    "llama -n nlp --stacks",
    "gpt-neox -n nlp",
    "eval-1 -n nlp",
    "tokenizer-bench -n nlp",
    "whisper -n speech",
    "tts -n speech",
    "vit -n vision",
    "sweep-4 -n vision",
    "ablation -n vision",
    "folding -n bio",
    "embedder -n serving",
    "scratch -n alice",
]


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("job llama -n nlp", "nlp/llama  probably hung"),
        ("job llama -n nlp --since 6h", "nlp/llama  probably hung"),
        ("check -A", "Failed: 1 error"),
    ],
)
def test_the_verdict_comes_first_on_80x24(terminal, command, verdict):
    lines = terminal(command)
    assert lines[0].startswith(verdict) and len(lines) <= ROOM


@pytest.mark.parametrize("job", DEMO_JOBS)
def test_every_why_fits_on_80x24(terminal, job):
    lines = terminal(f"why {job}")
    assert 0 < len(lines) <= ROOM and max(map(text_width, lines)) <= 80


def test_notes_are_whole_at_100_columns(terminal):
    table = "\n".join(terminal("job -A --all", 100))
    assert "…" not in table
    assert all(note in table for note in ("over quota 16/20", "no node has 8 free", "failed 9h ago"))


def test_check_puts_the_worst_first_and_names_owners(terminal):
    _, _, header, *rows = (line.split() for line in terminal("check -A"))
    assert header == ["SEVERITY", "WHAT", "OWNER", "GPUS", "FOR", "PROBLEM"]
    assert rows[0][:2] == ["error", "gpu-13"] and rows[1][:4] == ["warning", "nlp/llama", "lin", "64"]


@pytest.mark.parametrize(("flags", "rows"), [("", 8), ("-o wide", 64), ("-i llama-worker-5", 8)])
def test_a_large_job_has_a_row_for_each_instance_unless_more_is_asked(terminal, flags, rows):
    lines = [line for line in terminal(f"job llama -n nlp {flags}", 200, 50) if line.startswith("llama-")]
    assert len(lines) == rows
    assert len({line.split()[0] for line in lines}) == (1 if flags.startswith("-i") else 8)


def test_the_culprit_of_a_job_that_does_not_fit_is_in_sight(over, terminal, monkeypatch):
    monkeypatch.setenv("LINES", "24")
    hosts = [f"n{index}" for index in range(60)]
    job, *pods = pytorch("a/big", 8, hosts)
    waiting(pods[45], "CrashLoopBackOff", "Running")
    lines = over([*map(node, hosts), job, *pods], "job big -n a").out.splitlines()
    assert next(line for line in lines if line.startswith("big-")).startswith("big-worker-44")
    assert len(lines) <= ROOM and any("more. -o wide shows all" in line for line in lines)


def test_a_failed_job_shows_the_node_of_its_failure(terminal):
    assert " gpu-16 " in next(line for line in terminal("job -n nlp --all", 200) if line.startswith("gpt-neox"))


def test_why_and_idle_agree_on_how_long_a_job_has_idled(cli):
    assert "for 31h" in cli("why scratch -n alice --demo").out and " 31h " in cli("idle -n alice --demo").out


def test_a_jobs_history_and_usage_agree_on_its_hours(cli):
    history = cli("job gpt-neox -n nlp --since 24h --demo -o json").items[0]["history"]
    usage = cli("usage -n nlp --since 24h --demo -o json").named["gpt-neox"]
    assert history["meanDutyCyclePercent"] and history["gpuHours"] == pytest.approx(usage["gpuHours"], rel=0.01)


def test_why_as_markdown_has_the_verdict_and_each_line_of_evidence_once(cli):
    html = MarkdownIt().render(cli("why gpt-neox -n nlp -o markdown --demo").out)
    assert "<strong>Failed 9h ago." in html and html.count("Watchdog caught") == 1
    assert "<code>kubectl logs -n nlp gpt-neox-worker-1 -c main --tail 100</code>" in html


QUOTA = "exceeded quota: q, requested: {0}=8, used: {0}=16, limited: {0}=20"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (QUOTA.format("requests.nvidia.com/gpu"), "over quota 16/20"),
        (QUOTA.format("requests.cpu"), "refused by quota"),
        ("0/3 nodes are available: 3 Insufficient nvidia.com/gpu. preemption: not eligible", "no node has 8 free"),
        ("0/3 nodes are available: 1 Insufficient cpu, 2 Insufficient nvidia.com/gpu.", "too little cpu or gpu"),
        ("0/3 nodes are available: 3 node(s) were unschedulable.", "no node matches"),
        ("0/3 nodes are available: 1 Insufficient nvidia.com/gpu, 2 node(s) didn't have free ports.", "unschedulable"),
        ("the webhook said no", None),
    ],
)
def test_a_short_cause_claims_no_more_than_the_message(message, cause):
    assert short_cause(message, pod_gpus=8) == cause


def test_the_next_step_is_about_the_worst_finding(terminal):
    assert "Next: kubectl gputop why folding -n bio" in terminal("job -A")


@pytest.mark.parametrize(("memory", "warns"), [("64", True), ("1023Ki", True), ("1Mi", False), ("0", False)])
def test_memory_without_a_unit_is_pointed_out(cli, memory, warns):
    assert ("counts bytes" in cli(f"fit --gpus 1 --memory {memory} --demo").err) == warns
