"""The largest release that is opened. The limits that settings share are in `config.limits`."""

from pdmbrl.config.limits import MAX_WEIGHTS

MAX_TEXT_BYTES = 64 << 20
"""A JSON file, a statement or a picture, and the description inside a file of tensors."""
MAX_FILE_BYTES = 16 * MAX_WEIGHTS
"""Any other file. A world model has up to four networks, at four bytes a weight."""
MAX_FILES = 1000
MAX_PARTS, MAX_TENSORS = 100, 10_000
"""In a world model's file."""
MAX_DIMENSIONS = 10_000_000
"""Inputs or outputs of one network."""
MAX_EVENTS = 10_000

_TEXT_SUFFIXES = (".json", ".txt", ".md", ".png")


def most_bytes(name: str) -> int:
    return MAX_TEXT_BYTES if name.endswith(_TEXT_SUFFIXES) else MAX_FILE_BYTES
