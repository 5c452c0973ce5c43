"""Picks a few of the prepared samples, for a step that is too slow or too large for all."""

import heapq
import zlib

from toolchains.samples import stream


def pick(path: str, most: int) -> list[list[stream.Array]]:
    """The choice and its order follow from the samples' bytes alone, so renaming a file changes no result."""

    def checksum(sample: list[stream.Array]) -> list[int]:
        return [zlib.crc32(each.tobytes()) for each in sample]

    tensors, chosen = stream.tensors_of(path), heapq.nsmallest(most, stream.as_stored(path), checksum)
    return [list(map(stream.ready, sample, tensors)) for sample in chosen]
