"""Bugs known from real stores, each a small edit of ours. The store holds no switch for them."""

from stateful.plants import depth, disk_errors, log, pages, real_disk, upkeep

PLANTS = (
    log.PLANTS | pages.PLANTS | disk_errors.PLANTS | upkeep.PLANTS | real_disk.PLANTS | depth.PLANTS
)
