"""What a file reads as once the cache has dropped the data that a failed sync stranded."""

from faultfs.explore.effects import NEVER, Data
from faultfs.explore.power import PowerLoss
from faultfs.explore.state import LOST, Crash
from faultfs.models import MODELS
from faultfs.trace.operations import Evict
from faultfs.trace.recording import Recording


def evict(recording: Recording) -> list[Evict]:
    """Revert all stranded data in the live tree, and return the operations that did it."""
    space = PowerLoss(recording.trace(), MODELS["posix"])
    stranded = [e for e in space.effects if isinstance(e, Data) and e.stranded_at != NEVER]
    fates = {effect.number: LOST for effect in stranded}
    reverted = space.image(Crash("power", len(recording.ops), fates=fates))
    ops = []
    for inode in sorted({effect.inode for effect in stranded}):
        old, live = reverted.file(inode), recording.live.file(inode)
        suspects = sorted({effect.block for effect in stranded if effect.inode == inode})
        if blocks := tuple((i, old.block(i)) for i in suspects if old.block(i) != live.block(i)):
            ops.append(Evict(inode, blocks))
            recording.emit(ops[-1])
    return ops
