"""Constants of Linux's calls that both recorders need, and that builds of Python may lack."""

RWF_HIPRI, RWF_DSYNC, RWF_SYNC, RWF_APPEND, RWF_NOAPPEND = 0x1, 0x2, 0x4, 0x10, 0x20
MS_SYNC = 4
REFLINKS = {0x9409, 0x940D}
"""FICLONE and FICLONERANGE, without the bits that vary by processor."""
