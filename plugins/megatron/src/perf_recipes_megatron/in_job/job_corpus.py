"""Whether Megatron's .bin/.idx corpora can be trained on. Reads only a few blocks of each."""

import array
import itertools
import os
import re
import struct
from collections.abc import Container, Iterator
from typing import Any, BinaryIO

_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, type of token, sequences, documents.
_MAGIC = b"MMIDIDX\x00\x00"
_TOKEN_TYPES = {1: "B", 2: "b", 3: "h", 4: "i", 5: "q", 6: "d", 7: "f", 8: "H"}
_BLOCK_ITEMS = 2**16
_PARTS = ("training", "validation", "test")


def problems(
    settings: dict[str, Any], vocab_size: int | None, skipping: Container[str] = ()
) -> Iterator[str]:
    dataset = settings["dataset"]
    if dataset["kind"] != "pretrain":
        return
    for prefix in prefixes(dataset["data_path"] or []):
        if prefix in skipping:
            continue
        try:
            if "://" not in prefix and (fault := _fault(prefix, dataset["split"], vocab_size)):
                yield f"dataset.data_path: {prefix} {fault}"
        except OSError as error:
            yield (
                f"dataset.data_path: {error.filename or prefix} cannot be read: {error.strerror}. "
                "A corpus is a .bin and an .idx file, as Megatron's preprocess_data.py writes them"
            )


def prefixes(blend: list[str]) -> list[str]:
    """Return the corpora of a blend, without the weight that may come before each."""
    try:
        weights = [float(entry) for entry in blend[::2]]
    except ValueError:
        return blend
    return blend[1::2] if 2 * len(weights) == len(blend) else blend


def _fault(prefix: str, split: str, vocab_size: int | None) -> str | None:
    with open(f"{prefix}.idx", "rb") as index, open(f"{prefix}.bin", "rb") as tokens:
        header = index.read(_HEADER.size).ljust(_HEADER.size)
        magic, _, code, count, documents = _HEADER.unpack(header)
        if magic != _MAGIC or code not in _TOKEN_TYPES:
            return "has an .idx file that is no Megatron index"
        # A sequence has a 4-byte length and an 8-byte offset, and a document an 8-byte index.
        if _size(index) < _HEADER.size + (4 + 8) * count + 8 * documents:
            return "has an .idx file that is cut short"
        if part := _empty_part(index, count, split):
            return (
                f"has {count:,} documents, too few for dataset.split={split}: its {part} part gets "
                "no token, and the engine would hang. Give that part a larger share, or none"
            )
        kind = _TOKEN_TYPES[code]
        (length,) = _read(index, "i", _HEADER.size + 4 * (count - 1), 1)
        (start,) = _read(index, "q", _HEADER.size + 4 * count + 8 * (count - 1), 1)
        width = array.array(kind).itemsize
        if _size(tokens) < (needed := start + length * width):
            return f"has a .bin file that is cut short: {_size(tokens):,} of {needed:,} bytes"
        largest = max(_read(tokens, kind, 0, min(_BLOCK_ITEMS, needed // width)))
        if vocab_size and largest >= vocab_size:
            return (
                f"holds the token {largest:,}, and the vocabulary has {vocab_size:,}: it was made "
                "with another tokenizer"
            )
    return None


def _empty_part(index: BinaryIO, count: int, split: str) -> str | None:
    """Return the first part of the split that has a share and would get no token."""
    shares = [float(share) for share in re.findall(r"[0-9]*\.?[0-9]+", split)]
    if not any(shares[:1]):
        return _PARTS[0]
    # In the engine's order of operations, so that the cuts round as its own do.
    edges = itertools.accumulate((share / sum(shares) for share in shares), initial=0.0)
    cuts = itertools.pairwise(round(edge * count) for edge in edges)
    for part, share, (first, end) in zip(_PARTS, shares, cuts, strict=False):
        lengths = (
            _read(index, "i", _HEADER.size + 4 * start, min(_BLOCK_ITEMS, end - start))
            for start in range(first, end, _BLOCK_ITEMS)
        )
        if share and not any(map(any, lengths)):
            return part
    return None


def _read(file: BinaryIO, kind: str, offset: int, count: int) -> "array.array[Any]":
    items = array.array(kind)
    file.seek(offset)
    items.fromfile(file, count)
    return items


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size
