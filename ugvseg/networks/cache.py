"""The on-disk cache of data that is slow to derive: rewritten graphs, TensorRT engines and compiled kernels."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress

from ugvseg import __version__
from ugvseg.errors import UgvsegError
from ugvseg.files import get_cache_directory, write_atomically

logger = logging.getLogger(__name__)

CACHE_VERSION = 4
"""Increment this whenever a code change alters the content of a cache entry."""
_DIGEST_BYTES = hashlib.sha256().digest_size


def load_or_compute(key: tuple[object, ...], compute: Callable[[], bytes], *, refresh: bool = False) -> bytes:
    """Return the bytes cached under `key`, which must be JSON-serializable.

    `compute` is called, and its result stored, if the entry is missing or corrupt or if `refresh` is set.
    """
    key_digest = hashlib.sha256(json.dumps([__version__, CACHE_VERSION, key]).encode()).hexdigest()
    relative_path = f"networks/{key_digest[:32]}"
    if not refresh:
        with suppress(OSError):
            entry = (get_cache_directory() / relative_path).read_bytes()
            content = entry[_DIGEST_BYTES:]
            if hashlib.sha256(content).digest() == entry[:_DIGEST_BYTES]:
                return content
    content = compute()
    try:
        with write_atomically(get_cache_directory() / relative_path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
    except (OSError, UgvsegError) as error:
        logger.warning(
            "cannot write the cache (%s), so every start is slow; set XDG_CACHE_HOME to a writable directory", error
        )
    return content
