"""Kubernetes label selectors. They are applied here, since a job's labels are not its pods'."""

import re
from collections.abc import Mapping

from msgspec import Struct

from kubectl_gputop.model.errors import UsageError

_KEY = r"[A-Za-z0-9][\w./-]*"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>[\w.-]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)\s*(?:,(?!\s*$)|$)"
)


class Selector(Struct, frozen=True):
    """A parsed label selector. The empty one matches everything."""

    terms: tuple[tuple[str, str, tuple[str, ...]], ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(_holds(labels.get(key), operator, values) for key, operator, values in self.terms)


def _holds(value: str | None, operator: str, values: tuple[str, ...]) -> bool:
    match operator:
        case "exists":
            return value is not None
        case "absent":
            return value is None
        case "!=" | "notin":
            return value not in values
        case "<" | ">":
            if value is None or not value.isdecimal():
                return False
            return int(value) < int(values[0]) if operator == "<" else int(value) > int(values[0])
    return value in values


def parse_selector(text: str) -> Selector:
    terms: list[tuple[str, str, tuple[str, ...]]] = []
    position = 0
    while text[position:].strip():
        term = _TERM.match(text, position)
        if not term or (term["sign"] in ("<", ">") and not term["value"].isdecimal()):
            raise UsageError(f"{text!r} is not a label selector; write it like 'team=nlp,tier in (a,b),!test'")
        if term["absent"]:
            terms.append((term["absent"], "absent", ()))
        else:
            values = tuple(value.strip() for value in (term["value"] or term["values"] or "").split(","))
            terms.append((term["key"], term["sign"] or term["word"] or "exists", values))
        position = term.end()
    return Selector(tuple(terms))
