"""In a terminal no line is wider than the terminal, and nothing that the user must type is lost."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gputop.render.tables import Column, Style, Table, format_blocks
from kubectl_gputop.render.text import Cell
from kubectl_gputop.render.widths import text_width, wrap_command, wrap_line


@pytest.mark.parametrize(
    "command",
    [
        "job -A",
        "job llama -n nlp",
        "job vit -n vision --since 1h",
        "node",
        "node gpu-13",
        "device",
        "idle -A",
        "check -A",
        "why gpt-neox",
        "fit --gpus 8",
        "usage -A --by job --since 1d --price 2",
        "doctor -A",
    ],
)
def test_no_line_is_wider_than_80_columns(terminal, command):
    assert 0 < max(map(text_width, terminal(command))) <= 80


def test_a_narrow_job_table_keeps_the_names_and_both_duties_and_a_wide_one_keeps_everything(terminal, cli):
    header, *rows = terminal("job -A")
    assert {"NAMESPACE", "NAME", "DUTY", "AVG-10M", "NOTE"} <= set(header.split())
    assert any(" tokenizer-bench " in row for row in rows)
    roomy, wide = set(terminal("job -A", 300)[0].split()), set(terminal("job -A -o wide")[0].split())
    assert roomy > set(header.split()) and wide > roomy - {"GPUS"} | {"REQUESTED", "ALLOCATED"}


@pytest.mark.parametrize("columns", [50, 80])
@pytest.mark.parametrize(("command", "note"), [("node", "XID 48"), ("device", "XID 48"), ("job -A", "probably hung")])
def test_a_fault_outlasts_the_other_columns(terminal, command, note, columns):
    assert any(note in line for line in terminal(command, columns))


def test_a_pipe_gets_a_row_for_each_device(cli):
    rows = [row for row in cli("job llama -n nlp --demo").rows if "MiB" in "".join(row) or "GiB" in "".join(row)]
    assert len(rows) == 64


def test_check_lists_its_rules_only_when_asked(cli):
    assert "gpu-hot" not in cli("check whisper -n speech --demo").out
    assert "gpu-hot" in cli("check whisper -n speech --demo -o wide").out


def test_connection_flags_are_listed_by_options_and_not_by_each_command(cli):
    own_help, options = cli("job --help").out, cli("options").out
    for flag in ("--kubeconfig", "--prometheus-url"):
        assert (flag in own_help, flag in options) == (False, True)
    assert "kubectl gputop options" in own_help


def test_device_with_a_namespace_shows_what_its_pods_hold(cli):
    devices = cli("device -n bio --demo -o json").items
    assert [(device["node"], device["index"]) for device in devices] == [("gpu-13", index) for index in range(8)]
    assert [device["index"] for device in devices if device["error"]] == [6]


words = st.text("abc-漢", min_size=1, max_size=60)


@given(st.lists(words, min_size=1), st.integers(20, 100))
def test_a_wrapped_line_fits_and_loses_nothing(all_words, width):
    lines = wrap_line(" ".join(all_words), width)
    assert max(map(text_width, lines)) <= width
    assert "".join(lines).replace(" ", "") == "".join(all_words)


@given(st.lists(words, min_size=1), st.integers(20, 100))
def test_a_wrapped_command_can_be_pasted(all_words, width):
    lines = wrap_command(" ".join(all_words), width)
    assert max(map(text_width, lines)) <= width
    assert shlex.split("\n".join(lines).replace("\\\n", "")) == all_words


@given(st.lists(st.tuples(words, words, words), min_size=1, max_size=3), st.integers(20, 100), st.booleans())
def test_a_table_fits_and_keeps_every_letter_of_its_names(rows, width, ends_in_prose):
    columns = [
        Column(id=name, header=name.upper(), cell=lambda row, index=index: Cell(row[index]))
        for index, name in enumerate(("name", "model", "reason"))
    ]
    text = format_blocks([Table(columns=columns, rows=rows, ends_in_prose=ends_in_prose)], Style(width=width))
    assert max(map(text_width, text.splitlines())) <= width
    assert "".join(line.split(" ")[0] for line in text.splitlines()[1:]) == "".join(row[0] for row in rows)


def test_a_very_long_name_is_wrapped_before_it_costs_every_row_its_numbers():
    ids, rows = ("namespace", "name", "duty", "note"), [("n" * 33, "x" * 63, "0%", ""), ("nlp", "llama", "98%", "hung")]
    columns = [Column(name.upper(), lambda row, index=index: Cell(row[index])) for index, name in enumerate(ids)]
    text = format_blocks([Table(columns=columns, rows=rows)], Style(width=80))
    assert text.splitlines()[-1].split() == list(rows[1]) and text.count("x") == 63


def test_wide_letters_keep_the_columns_in_line():
    columns = [Column("OWNER", Cell), Column("GPUS", lambda row: Cell("8"))]
    lines = format_blocks([Table(columns=columns, rows=["山田太郎", "lin"])], Style(width=80)).splitlines()
    assert lines[1:] == ["山田太郎  8", "lin       8"]
