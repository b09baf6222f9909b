"""Stable hashes of plain data. Stored keys depend on them, so they never change."""

import json
from hashlib import blake2b

_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode


def digest(*parts: object) -> bytes:
    return blake2b(_encode(parts).encode(), digest_size=16).digest()


def digest_texts(*texts: str) -> bytes:
    """Several times faster than `digest`. The separator is a byte that UTF-8 never uses."""
    return blake2b(b"\xff".join(map(str.encode, texts)), digest_size=16).digest()


def derive_seed(seed: int, *labels: object) -> int:
    """An independent 63-bit seed for each combination of labels: item, round, step, sample."""
    return int.from_bytes(digest(seed, *labels)[:8]) >> 1
