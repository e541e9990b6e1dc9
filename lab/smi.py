"""A stand-in for nvidia-smi, and its three formats for the same simulated GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Card:
    index: int = 0
    duty: int = 87
    used: int = 30512
    total: int = 81559
    watts: int = 412
    celsius: int = 61
    pids: Sequence[int] = ()
    memory_activity: int = 43
    sm_clock: int = 1980

    @property
    def uuid(self) -> str:
        return f"GPU-{self.index:08x}-1111-2222-3333-444444444444"

    @property
    def bus(self) -> str:
        return f"00000000:{0x1A + self.index:02X}:00.0"


def as_xml(cards: Sequence[Card]) -> str:
    def process(pid: int) -> str:
        details = "<process_name>a&b</process_name><used_memory>9 MiB</used_memory>"
        return f"<process_info><pid>{pid}</pid>{details}</process_info>"

    gpus = "".join(
        f'<gpu id="{card.bus}">\n<product_name>NVIDIA H100</product_name>\n<uuid>{card.uuid}</uuid>\n'
        f"<pci><pci_bus_id>{card.bus}</pci_bus_id></pci>\n<fan_speed>N/A</fan_speed>\n"
        f"<fb_memory_usage><total>{card.total} MiB</total><used>{card.used} MiB</used></fb_memory_usage>\n"
        f"<utilization><gpu_util>{card.duty} %</gpu_util>"
        f"<memory_util>{card.memory_activity} %</memory_util></utilization>\n"
        f"<clocks><sm_clock>{card.sm_clock} MHz</sm_clock></clocks>\n"
        f"<temperature><gpu_temp>{card.celsius} C</gpu_temp></temperature>\n"
        f"<gpu_power_readings><power_draw>{card.watts}.00 W</power_draw></gpu_power_readings>\n"
        f"<processes>{''.join(map(process, card.pids))}</processes>\n</gpu>\n"
        for card in cards
    )
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>\n{gpus}</nvidia_smi_log>\n'


def as_csv(cards: Sequence[Card]) -> str:
    header = "index, name, pci.bus_id, power.draw [W], temperature.gpu, utilization.gpu [%], "
    header += "memory.used [MiB], memory.total [MiB]\n"
    return header + "".join(
        f"{c.index}, NVIDIA H100, {c.bus}, {c.watts}.00 W, {c.celsius}, {c.duty} %, {c.used} MiB, {c.total} MiB\n"
        for c in cards
    )


def as_table(cards: Sequence[Card]) -> str:
    rule = f"+{'-' * 36}+{'-' * 24}+{'-' * 20}+\n"
    rows = "".join(
        f"| {c.index:>3}  NVIDIA H100               On | {c.bus:>18} Off | {0:>18} |\n"
        f"| N/A  {c.celsius:>3}C    P0     {c.watts:>4}W /  700W | {c.used:>7}MiB / {c.total:>6}MiB "
        f"| {c.duty:>5}%     Default |\n{rule}"
        for c in cards
    )
    return f"{rule}| NVIDIA-SMI 550.00    Driver Version: 550.00 |\n{rule}{rows}"


def install(folder: Path, output: str, name: str = "nvidia-smi", then: str = "") -> Path:
    """A program in this folder that prints the output, and then runs some shell."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.out").write_text(output)
    (folder / name).write_text(f"#!/bin/sh\ncat '{folder / name}.out'\n{then}\n")
    (folder / name).chmod(0o755)
    return folder
