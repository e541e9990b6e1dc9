"""What each XID means and what to do about it, after NVIDIA's XID catalog."""

from enum import Enum, auto
from typing import NamedTuple

RESET_GPU = "Drain the node and reset the GPU."
_REBOOT_NODE = "Drain and reboot the node."
_RESTART_JOB = "Restart the job."


class XidClass(Enum):
    """Whose fault an XID is, which decides how much it matters."""

    HARDWARE = auto()
    """The GPU is of no use until someone acts."""
    UNCERTAIN = auto()
    """Only the kernel log can tell."""
    TRANSIENT = auto()
    """The GPU stays usable, although the gauge stays set."""
    APPLICATION = auto()
    """NVIDIA's device plugin ignores it, since a program can cause it."""


class Xid(NamedTuple):
    xid_class: XidClass
    meaning: str
    advice: str


_READ_LOG = "Look for `NVRM: Xid` in the node's kernel log."
_NEEDS_RESET = {
    46: "the GPU stopped processing",
    48: "double-bit ECC error",
    62: "a micro-controller halted",
    64: "row remapping failed",
    74: "NVLink error",
    95: "uncontained memory error",
    110: "security fault",
    119: "GSP timeout",
    120: "GSP error",
    136: "link training failed",
    140: "unrecovered ECC error",
    143: "initialization failed",
    155: "NVLink error",
    156: "a resource was retired",
    158: "fatal timeout",
}
_NO_ACTION = (37, 38, 44, 66, 67, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161)
_ENGINE_ERRORS = (39, 40, 41, 60, 69, 70, 71, 72, 75, 76, 77, 82, 83, 84, 85, 86, 88, 89, 139)
_CATALOG = {
    **{code: Xid(XidClass.HARDWARE, meaning, RESET_GPU) for code, meaning in _NEEDS_RESET.items()},
    79: Xid(XidClass.HARDWARE, "fallen off the bus", _REBOOT_NODE),
    **dict.fromkeys(
        range(144, 151),
        Xid(XidClass.UNCERTAIN, "NVLink error", "If the node's kernel log calls it fatal, reset the GPU."),
    ),
    154: Xid(
        XidClass.UNCERTAIN,
        "another XID has changed the recovery action",
        "The node's kernel log says whether to reset the GPU or reboot the node.",
    ),
    **dict.fromkeys(_NO_ACTION, Xid(XidClass.TRANSIENT, "not fatal", "It needs no action.")),
    63: Xid(XidClass.TRANSIENT, "a memory row is being remapped", "It needs no action."),
    92: Xid(XidClass.TRANSIENT, "many single-bit ECC errors", "It needs no action."),
    **dict.fromkeys(
        (*_ENGINE_ERRORS, *range(96, 106), *range(126, 136)), Xid(XidClass.TRANSIENT, "engine error", _RESTART_JOB)
    ),
    **dict.fromkeys((8, 11, 25, 32, 80), Xid(XidClass.TRANSIENT, "a channel failed", _RESTART_JOB)),
    94: Xid(XidClass.TRANSIENT, "contained memory error", _RESTART_JOB),
    **dict.fromkeys((13, 31, 43, 68), Xid(XidClass.APPLICATION, "an application's fault", _RESTART_JOB)),
    45: Xid(XidClass.APPLICATION, "a clean-up, which may hide an earlier error", _READ_LOG),
    109: Xid(XidClass.APPLICATION, "context switch timeout", "Restart the job, and reset the GPU if it recurs."),
}


def look_up(code: int) -> Xid:
    return _CATALOG.get(code) or Xid(XidClass.UNCERTAIN, "", _READ_LOG)


def xid_name(code: int) -> str:
    meaning = look_up(code).meaning
    return f"XID {code} ({meaning})" if meaning else f"XID {code}"
