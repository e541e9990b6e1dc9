"""The log follows its name, and one that was saved again is refused with the true reason."""

import pytest

from kubectl_gputop.cli.log import Log
from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.errors import UsageError
from tests.unit.test_log import STORED

HEADER, ROW = STORED.splitlines()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (STORED.replace(",", ";").encode("utf-8-sig"), "semicolons"),
        (STORED.replace(",", "\t").encode(), "tabs"),
        (STORED.replace(",", "\t").encode("utf-16"), "UTF-16"),
        (('"' + HEADER.replace(",", '","') + f'"\r\n{ROW}\r\n').encode(), "in quotes"),
        (STORED.replace("\n", "\r").encode(), "carriage return"),
        (STORED.replace("\n", ",,\n").encode(), "empty columns"),
        (f"sep=,\n{STORED}".encode(), "above the header"),
        (STORED.upper().encode(), "spelling"),
        (STORED.replace("2026-12-25T10:00:00Z", "12/25/2026 10:00").encode(), "written like 12/25/2026 10:00"),
        (b"PK\x03\x04", "workbook"),
        (STORED.replace("holder", "holder,note").encode(), "other columns"),
    ],
)
def test_a_log_that_was_saved_again_is_left_alone(cli, tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content)
    error = cli("host --demo --log", tmp_path / "log", code=2).err
    assert cause in error and ("other columns" in error) == (cause == "other columns")
    assert (tmp_path / "log").read_bytes() == content


def test_a_byte_order_mark_and_crlf_are_accepted(cli, tmp_path):
    content = STORED.replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / "log").write_bytes(content)
    cli("host box --demo --log", tmp_path / "log")
    assert b",box,0," in (tmp_path / "log").read_bytes().removeprefix(content)


@pytest.mark.parametrize("replacement", [None, "", STORED])
def test_after_a_rotation_samples_reach_the_file_of_that_name(tmp_path, replacement):
    path = tmp_path / "log"
    log = Log(str(path))
    log.append([Device(node="before")])
    rotated = path.rename(tmp_path / "log.1")
    if replacement is not None:
        path.write_text(replacement)
    log.append([Device(node="after")])
    assert path.read_text() == (replacement or f"{HEADER}\n") + ",after,,,,,,,,,,\n"
    assert rotated.read_text() == f"{HEADER}\n,before,,,,,,,,,,\n"


def test_a_log_that_is_saved_over_while_open_is_left_alone(tmp_path):
    log = Log(str(tmp_path / "log"))
    (tmp_path / "log").write_text(STORED.replace(",", ";"))
    with pytest.raises(UsageError, match="semicolons"):
        log.append([Device(node="after")])
    assert (tmp_path / "log").read_text() == STORED.replace(",", ";")
