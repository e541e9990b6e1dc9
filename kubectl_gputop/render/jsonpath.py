"""Prints a document through one of kubectl's JSONPath templates.

kubectl's dialect is older than RFC 9535. Each path is rewritten in the standard's syntax, and a library evaluates it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jsonpath
from msgspec import Struct

from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.render.text import printable

QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_ACTION = re.compile(rf"""\{{((?:{QUOTED}|[^{{}}"'])*)\}}""")
_KEY = r"""(?:\\.|[^\s.,\[\]{}()$@*"'\\<>=!&|])+"""
_SEGMENT = re.compile(
    rf"""(?P<descent>\.\.)?(?:
        \[\?\((?P<filter>(?:{QUOTED}|[^()"'])*)\)\]
        | \[(?P<selectors>(?:{QUOTED}|[^\[\]"'?])+)\]
        | \.?(?P<wildcard>\*)
        | \.?(?P<key>{_KEY})
        | \.(?=\[|$)
    )""",
    re.VERBOSE,
)
_COMPARISON = re.compile(r"(?P<left>[^<>=!]+)(?P<operator>[=!]=|[<>]=?)(?P<right>.+)")
_CONSTANT = re.compile(r"-?\d+(\.\d+)?|true|false|null")
# Evaluating a segment or a range takes a level of the interpreter's stack. No document is nearly as deep.
_MAX_DEPTH = 100
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}


class Path:
    """A path finds values in a document. A missing key finds nothing, as in kubectl."""

    def __init__(self, expression: str) -> None:
        try:
            self._query = jsonpath.compile("$" + _standard_segments(expression), strict=True)
        except jsonpath.JSONPathError as error:
            raise UsageError(f"{expression!r} is not a JSONPath: {error.message}") from error

    def find(self, value: Any) -> list[Any]:
        if isinstance(value, str):  # The library would parse a string as JSON.
            return [value] if not str(self._query).removeprefix("$") else []
        return list(self._query.findall(value))


class Range(Struct, frozen=True):
    """A range prints its body once for each value that its path finds."""

    path: Path
    body: list["str | Path | Range"]


Template = list[str | Path | Range]


def parse_template(text: str) -> Template:
    """Split a template into plain text, paths and ranges. It raises UsageError if the template is malformed."""
    bodies: list[Template] = [[]]
    for position, part in enumerate(_ACTION.split(text)):
        if position % 2:
            _add_action(part.strip(), bodies)
        elif "{" in part:
            raise UsageError(f"a brace or a quote is not closed in {part!r}")
        else:
            bodies[-1].append(part)
    if len(bodies) > 1:
        raise UsageError("{range} has no {end}")
    return bodies[0]


def _add_action(action: str, bodies: list[Template]) -> None:
    """Add what stood between braces. `bodies` has the template and the body of each range that is open."""
    if re.fullmatch(QUOTED, action):
        bodies[-1].append(_unquote(action))
    elif re.match(r"range\b", action):
        if len(bodies) > _MAX_DEPTH:
            raise UsageError(f"ranges may be nested at most {_MAX_DEPTH} deep")
        loop = Range(Path(action.removeprefix("range")), [])
        bodies[-1].append(loop)
        bodies.append(loop.body)
    elif action == "end":
        if len(bodies) == 1:
            raise UsageError("{end} has no {range}")
        bodies.pop()
    else:
        bodies[-1].append(Path(action))


def fill_template(template: Sequence[str | Path | Range], value: Any) -> Iterator[str]:
    for part in template:
        if isinstance(part, str):
            yield part
        elif isinstance(part, Path):
            yield " ".join(map(format_value, part.find(value)))
        else:
            for element in part.path.find(value):
                yield from fill_template(part.body, element)


def format_value(value: Any) -> str:
    """Print a string without quotes, a whole number without a fraction, and all else as compact JSON."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _unquote(literal: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), literal[1:-1])


def _standard_segments(expression: str) -> str:
    path = re.sub(r"^[$@]", "", expression.strip())
    segments, position = [], 0
    while position < len(path):
        match = _SEGMENT.match(path, position)
        # Only the first key may come without a dot.
        if not match or (position and path[position] not in ".["):
            raise UsageError(f"{expression.strip()!r} is not a JSONPath: it goes wrong at {path[position:]!r}")
        if selector := _standard_selector(match):
            segments.append(f"{match['descent'] or ''}[{selector}]")
        if len(segments) > _MAX_DEPTH:
            raise UsageError(f"a JSONPath may have at most {_MAX_DEPTH} segments")
        position = match.end()
    return "".join(segments)


def _standard_selector(segment: re.Match[str]) -> str | None:
    if segment["key"]:
        return json.dumps(re.sub(r"\\(.)", r"\1", segment["key"]))
    if segment["filter"] is not None:
        return f"?{_standard_filter(segment['filter'])}"
    if segment["selectors"]:
        return segment["selectors"].replace("\\.", ".")
    return segment["wildcard"]


def _standard_filter(condition: str) -> str:
    comparison = _COMPARISON.fullmatch(condition)
    if not comparison:
        return _standard_operand(condition)
    left, right = _standard_operand(comparison["left"]), _standard_operand(comparison["right"])
    # In kubectl, an element that lacks the key fails every comparison, even `!=`.
    required = [operand for operand in (left, right) if operand.startswith("@")]
    return " && ".join([*required, f"{left} {comparison['operator']} {right}"])


def _standard_operand(text: str) -> str:
    operand = text.strip()
    if re.fullmatch(QUOTED, operand):
        return json.dumps(_unquote(operand))
    if _CONSTANT.fullmatch(operand):
        return operand
    if not operand.startswith(("@", ".")):
        raise UsageError(f"a filter compares @.KEY with a number or a quoted string, not {operand!r}")
    return "@" + _standard_segments(operand)
