"""Label selectors, as flags, node affinities and anti-affinities give them."""

import re
from collections.abc import Mapping

from msgspec import Struct

from kubectl_gputop.model.errors import UsageError

_KEY = r"[A-Za-z0-9][\w./-]*"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>[\w.-]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)\s*(?:,(?!\s*$)|$)"
)
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", "<": "Lt", ">": "Gt"}


class Requirement(Struct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] | None = None

    def holds(self, value: str | None) -> bool:
        values = self.values or ()
        match self.operator:
            case "In":
                return value in values
            case "NotIn":
                return value not in values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if len(values) != 1 or not (value and _INTEGER.fullmatch(value) and _INTEGER.fullmatch(values[0])):
            return False
        return {"Gt": int(value) > int(values[0]), "Lt": int(value) < int(values[0])}.get(self.operator, False)


class Selector(Struct, frozen=True):
    """Requirements that must all hold. The empty selector matches everything."""

    terms: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.holds(labels.get(term.key)) for term in self.terms)


def parse_selector(text: str) -> Selector:
    terms: list[Requirement] = []
    position = 0
    while text[position:].strip():
        term = _TERM.match(text, position)
        if not term or (term["sign"] in ("<", ">") and not term["value"].isdecimal()):
            raise UsageError(f"{text!r} is not a label selector; write it like 'team=nlp,tier in (a,b),!test'")
        if term["absent"]:
            terms.append(Requirement(term["absent"], "DoesNotExist"))
        else:
            values = tuple(value.strip() for value in (term["value"] or term["values"] or "").split(","))
            terms.append(Requirement(term["key"], _OPERATORS.get(term["sign"] or term["word"], "Exists"), values))
        position = term.end()
    return Selector(tuple(terms))
