"""Tells apart the weights that a server has had behind one name."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path

_SUFFIXES = (".safetensors", ".gguf", ".bin")
_BLOCKS, _BLOCK_BYTES = 256, 1024


def describe_weights(path: str, *, on_this_machine: bool) -> str:
    """A digest of the files at the path that a server names or, failing that, the path."""
    with suppress(OSError, ValueError):
        if on_this_machine and (files := _weight_files(Path(path))):
            return hashlib.sha256(b"".join(map(_sample, files))).hexdigest()[:20]
    return path


def _weight_files(path: Path) -> list[Path]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if file.suffix in _SUFFIXES and file.is_file()]


def _sample(file: Path) -> bytes:
    """Training changes a file throughout, and reading all of a served model could take minutes."""
    size, digest = file.stat().st_size, hashlib.sha256()
    with file.open("rb", buffering=0) as content:
        for block in range(_BLOCKS):
            content.seek(size * block // _BLOCKS)
            digest.update(content.read(_BLOCK_BYTES))
    return digest.digest()
