"""The values of `--price`."""

import re
from collections.abc import Iterable

from msgspec import Struct

from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.gpu_models import has_words, model_words


class Prices(Struct, frozen=True):
    """The price of a GPU-hour, in the user's own currency."""

    by_model: tuple[tuple[str, float], ...] = ()
    default: float | None = None

    def __bool__(self) -> bool:
        return bool(self.by_model) or self.default is not None

    def of(self, *spellings: str | None) -> float | None:
        """Return the price of the longest name that is whole words of a model. Its spellings are tried in order."""
        for model in spellings:
            if matching := [(len(name), price) for name, price in self.by_model if has_words(model, name)]:
                return max(matching)[1]
        return self.default


def parse_prices(texts: Iterable[str]) -> Prices:
    prices: dict[str, float] = {}
    for text in texts:
        model, equals, amount = text.rpartition("=")
        if not re.fullmatch(r"\d{1,9}(\.\d+)?|\.\d+", amount) or (equals and not model_words(model)):
            raise UsageError(f"--price takes a number or MODEL=NUMBER, like 2.5 or H100=4, not {text!r}")
        if prices.setdefault(model_words(model), float(amount)) != float(amount):
            raise UsageError(f"--price gives two prices for {model or 'all GPUs'}")
    default = prices.pop("", None)
    return Prices(tuple(prices.items()), default)
