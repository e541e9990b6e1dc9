"""Turns a program's output, or a saved copy of it, into clean lines of text without holding it all in memory."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator
from typing import BinaryIO

import charset_normalizer

from kubectl_gputop.nvidia_smi.values import UnreadableError

MAX_INPUT_BYTES = 256_000_000
TOO_LARGE = f"it is over {MAX_INPUT_BYTES // 10**6} MB, which is the limit"
_CHUNK_BYTES = 1 << 16
_MAX_LINE = 1 << 20
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\ufeff")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_BOM_OR_NOT_ASCII = re.compile(rb"^(\xff\xfe|\xfe\xff)|[^\0\t\n\r -~]")


def _encoding(chunk: bytes) -> str:
    # The sample has whole code units and only ASCII, or a coloured prompt or one stray byte could pass for UTF-16.
    sample = _BOM_OR_NOT_ASCII.sub(lambda match: match[1] or b" ", chunk[: min(1024, len(chunk) // 4 * 4)])
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
    return match.encoding if match else "utf_8"


def lines_of(stream: BinaryIO) -> Iterator[tuple[int, str]]:
    """Yield each line with its number and its newline. An overlong line comes in pieces."""
    chunk, size, number, rest = stream.read(_CHUNK_BYTES), 0, 1, ""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(_encoding(chunk))("replace"), translate=True)
    while True:
        if (size := size + len(chunk)) > MAX_INPUT_BYTES:
            raise UnreadableError(TOO_LARGE)
        text = unicodedata.normalize("NFC", rest + decoder.decode(chunk, final=not chunk))
        *lines, rest = _ESCAPES.sub("", text).replace("\xa0", " ").split("\n")
        yield from enumerate((f"{line}\n" for line in lines), number)
        number += len(lines)
        if rest and (not chunk or len(rest) > _MAX_LINE):
            yield number, rest
            rest = ""
        if not chunk:
            return
        chunk = stream.read(_CHUNK_BYTES)
