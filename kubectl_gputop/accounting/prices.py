"""The values of `--price`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.gpu_models import model_words

_BRANDS = {"NVIDIA", "AMD", "INTEL", "TESLA", "GEFORCE", "INSTINCT", "RTX"}


class Price(NamedTuple):
    """The price of a GPU-hour, in the user's own currency, for the models that have all of these words."""

    words: tuple[str, ...]
    amount: float


class Prices(Struct, frozen=True):
    entries: tuple[Price, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.entries)

    def of(self, *spellings: str | None) -> Price | None:
        """Return the price that names a model most exactly. A type says more than a brand or a size."""
        words = [word for spelling in spellings for word in model_words(spelling).split()]

        def exactness(price: Price) -> tuple[int, int, int]:
            positions = [words.index(word) for word in price.words if word not in _BRANDS]
            return len(positions), -min(positions, default=0), len(price.words)

        return max((price for price in self.entries if set(price.words) <= set(words)), key=exactness, default=None)


def parse_prices(texts: Iterable[str]) -> Prices:
    prices: dict[tuple[str, ...], float] = {}
    # A comma between digits alone may be a decimal comma, which is refused.
    for text in (part for value in texts for part in re.split(r",(?=[^,]*=)", value)):
        model, equals, amount = text.rpartition("=")
        words = tuple(sorted(set(model_words(model).split())))
        if not re.fullmatch(r"\d{1,9}(\.\d+)?|\.\d+", amount) or (equals and not words) or "=" in model:
            raise UsageError(f"--price takes a number or MODEL=NUMBER, like 2.5 or H100=4, not {text!r}")
        if prices.setdefault(words, float(amount)) != float(amount):
            raise UsageError(f"--price gives two prices for {model or 'all GPUs'}")
    return Prices(tuple(Price(*entry) for entry in prices.items()))
