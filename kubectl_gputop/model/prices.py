"""The values of `--price`."""

import re
from collections.abc import Iterable

from msgspec import Struct

from kubectl_gputop.model.errors import UsageError


def _words(text: str) -> str:
    return f" {' '.join(re.findall(r'[a-z0-9]+', text.lower()))} "


class Prices(Struct, frozen=True):
    """The price of a GPU-hour, in the user's own currency."""

    by_model: tuple[tuple[str, float], ...] = ()
    default: float | None = None

    def __bool__(self) -> bool:
        return bool(self.by_model) or self.default is not None

    def of(self, model: str | None) -> float | None:
        """A name matches whole words, so that A10 is not A100. The longest that matches counts."""
        matching = [(len(name), price) for name, price in self.by_model if model and _words(name) in _words(model)]
        return max(matching)[1] if matching else self.default


def parse_prices(texts: Iterable[str]) -> Prices:
    prices: dict[str, float] = {}
    for text in texts:
        model, equals, amount = text.rpartition("=")
        if not re.fullmatch(r"\d{1,9}(\.\d+)?|\.\d+", amount) or (equals and not _words(model).strip()):
            raise UsageError(f"--price takes a number or MODEL=NUMBER, like 2.5 or H100=4, not {text!r}")
        if prices.setdefault(_words(model).strip(), float(amount)) != float(amount):
            raise UsageError(f"--price gives two prices for {model or 'all GPUs'}")
    default = prices.pop("", None)
    return Prices(tuple(prices.items()), default)
