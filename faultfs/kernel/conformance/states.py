"""Real states, each with the first and the last moment at which a power cut can leave it."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from random import Random

from faultfs.kernel.blocklog import Image, Played, sample_size
from faultfs.kernel.real_disk import RealDisk
from faultfs.trace.tree import Tree


@dataclass(frozen=True)
class RealState:
    image: Image
    tree: Tree
    first: range
    """Where the trace stood when a power cut could first leave this: at a cut, or in a call."""
    last: range


def real_states(
    disk: RealDisk, played: Played, random: Random, most: int, since: int = 0
) -> Generator[RealState | str, None, None]:
    """Mount a sample of the last log's images. A string says why one could not be read.

    Only those count that a power cut can leave at the position `since` or later.
    """
    images = (image for image in disk.images(played.log, random) if image.latest >= since)
    count = min(most, sample_size(played.log))
    with closing(disk.recover(islice(images, count))) as recovered:
        for image, tree in recovered:
            if isinstance(tree, str):
                yield tree
            else:
                yield RealState(
                    image, tree, played.cuts(image.earliest - 1), played.cuts(image.latest)
                )
