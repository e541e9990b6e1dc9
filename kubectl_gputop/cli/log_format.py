"""Defines format 1 of the `--log` file, and explains why a file is not in that format."""

import codecs
import re

# This is format 1, which never changes: each column's name, and the key of the device item that fills it.
COLUMNS = {
    "time": "sampledAt",
    "node": "node",
    "index": "index",
    "migInstance": "migInstance",
    "uuid": "uuid",
    "fanPercent": "fanPercent",
    "temperatureCelsius": "temperatureCelsius",
    "powerWatts": "powerWatts",
    "memoryUsedBytes": "memoryUsedBytes",
    "memoryTotalBytes": "memoryTotalBytes",
    "dutyCyclePercent": "dutyCyclePercent",
    "holder": "holders",
}
HEADER = ",".join(COLUMNS).encode()
_TIME = re.compile(rb'"?(\d+-\d\d-\d\dT\d\d:\d\d:\d\dZ)?"?')
# Each pattern is searched for in the start of a file that has our columns, and names what was done to that file.
_REWRITES = {
    rb"t\0+i\0+m\0+e": "it is UTF-16 or UTF-32, not UTF-8",
    rb'time"?;': "its fields are separated by semicolons, not commas",
    rb'time"?\t': "its fields are separated by tabs, not commas",
    rb'"time[",]': "its header is in quotes",
    rb"holder\r(?!\n)": "its lines end in a bare carriage return",
    rb'holder"?[,;\t]+[\r\n]': "it has empty columns at the end",
    rb'[\r\n]"?time\W+node': "it has a line above the header",
}


def why_not_a_log(start: bytes) -> str | None:
    """Return why lines cannot be added to a file that begins so. A byte-order mark and CRLF line ends do no harm."""
    header, newline, rows = start.removeprefix(codecs.BOM_UTF8).partition(b"\n")
    if header.removesuffix(b"\r") == HEADER or (not newline and HEADER.startswith(header)):
        changes = _rewritten_times(rows)
    elif start.startswith(b"PK\x03\x04"):
        return "is a spreadsheet's workbook or another ZIP file, not CSV"
    elif _has_our_columns(start):
        changes = [change for pattern, change in _REWRITES.items() if re.search(pattern, start)]
        changes = changes or ["the spelling of its header has changed"]
    else:
        return "has other columns than a gputop log"
    return f"is a gputop log that a spreadsheet or editor saved again: {'; '.join(changes)}" if changes else None


def _has_our_columns(start: bytes) -> bool:
    """Look for a line of our column names, whatever the encoding, the separators and the quotes."""
    names = HEADER.lower().split(b",")
    return any(re.findall(rb"\w+", line) == names for line in start.replace(b"\0", b"").lower().splitlines())


def _rewritten_times(rows: bytes) -> list[str]:
    for row in rows.splitlines():
        time, comma, _ = row.partition(b",")
        if comma and not _TIME.fullmatch(time):  # A crash may have torn a line before its first comma.
            return [f"its times are written like {time[:40].decode(errors='replace')}, not like 2026-01-31T12:00:00Z"]
    return []
