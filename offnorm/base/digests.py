"""Keys for caches, checkpoints and finished work."""

import hashlib


def key_of(*parts: str | bytes, length: int = 16) -> str:
    """Hexadecimal digits that change when any part does. Parts are joined as they are, with nothing between."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="replace") if isinstance(part, str) else part)
    return digest.hexdigest()[:length]
