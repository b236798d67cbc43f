"""An entry is what Redis keeps of an event: its JSON, after a heading if there is more to know.

A heading stands between the bytes 1 and 2, which JSON never holds raw. Its fields are separated by
spaces, and each begins with a letter. `k`, the digest of the ordering key, comes first.
"""

import hashlib
import re

_HEADING = re.compile(rb"\x01[^\x02]*\x02")


def heading(ordering_key: str) -> bytes:
    # Keys with the same digest merely wait for each other.
    digest = hashlib.blake2b(ordering_key.encode("utf-8", "surrogatepass"), digest_size=8)
    return b"\x01k%s\x02" % digest.hexdigest().encode()


def has_headings(joined: bytes) -> bool:
    return b"\x01" in joined


def without_headings(joined: bytes) -> bytes:
    return _HEADING.sub(b"", joined) if has_headings(joined) else joined
