"""Bugs known from real stores, each a small edit of ours. The store holds no switch for them."""

from stateful.plants import depth, disk_errors, log, pages, real_disk, threads, upkeep

PLANTS = {
    name: plant
    for module in (log, pages, disk_errors, upkeep, real_disk, depth, threads)
    for name, plant in module.PLANTS.items()
}
