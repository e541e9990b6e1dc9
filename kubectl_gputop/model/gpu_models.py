"""What the data sheets say about GPU models, found by the name that an exporter or a node label gives."""

import re
from functools import lru_cache
from typing import NamedTuple


class GpuModel(NamedTuple):
    rated_watts: float | None = None
    hot_celsius: float = 87
    """A card slows down at its highest operating temperature and then stays about there, so this is just below it."""

    def is_working_at(self, watts: float) -> bool:
        """Tell whether this power rules out a spin. A kernel that works inside the cache touches no memory either."""
        return self.rated_watts is not None and watts >= 0.55 * self.rated_watts


# The first pattern that fits counts, so a variant stands before its family.
_MODELS = (
    (r"GB[23]00", GpuModel(1200)),
    (r"B300", GpuModel(1100)),
    (r"B200", GpuModel(1000)),
    (r"GH200", GpuModel(900)),
    (r"H200 NVL", GpuModel(600)),
    (r"H[18]00 NVL", GpuModel(400)),
    (r"H[18]00 PCIE", GpuModel(350)),
    (r"H[128]00", GpuModel(700)),
    (r"H20", GpuModel(500)),
    (r"A[18]00 PCIE 40GB|A[18]00 40GB PCIE", GpuModel(250, 84)),
    (r"A[18]00 .*PCIE", GpuModel(300, 84)),
    (r"A[18]00", GpuModel(400, 84)),
    (r"V100S? PCIE", GpuModel(250, 82)),
    (r"V100", GpuModel(300, 82)),
    (r"T4", GpuModel(70, 84)),
    (r"L4", GpuModel(72)),
    (r"L40S|RTX 3090", GpuModel(350)),
    (r"L40|A40|A10G|RTX A6000|RTX 6000 ADA", GpuModel(300)),
    (r"A30", GpuModel(165)),
    (r"A10", GpuModel(150)),
    (r"RTX A5000", GpuModel(230)),
    (r"RTX 4090", GpuModel(450)),
    (r"RTX 5090", GpuModel(575)),
)
LOWEST_HOT_CELSIUS = min(model.hot_celsius for _, model in _MODELS)


def model_words(name: str | None) -> str:
    """Reduce a model's name to its words, so that an exporter's, a label's and a user's spelling compare equal."""
    return " ".join(re.findall(r"[A-Z0-9]+", (name or "").upper()))


def has_words(model: str | None, text: str) -> bool:
    """Tell whether the text is whole words of the model's name, so that A10 is not A100."""
    return f" {model_words(text)} " in f" {model_words(model)} "


def model_name(node_label: str | None, exported: str | None) -> str | None:
    """Return the name by which GPUs are added up: the node's label, or else the exporter's name spelled as a label."""
    return node_label or (exported and "-".join(exported.split())) or None


@lru_cache(maxsize=256)
def gpu_model(name: str | None) -> GpuModel:
    return next((model for pattern, model in _MODELS if re.search(rf"\b({pattern})\b", model_words(name))), GpuModel())
