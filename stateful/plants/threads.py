"""Bugs that show only when several threads use the store."""

from stateful.plants.edits import Edit, bug

_LEAD = "api.manager:LogManager._lead"

PLANTS = {
    "follower-ack-before-sync": bug(
        "The followers in a group return once their records are written, before the sync.",
        Edit(
            _LEAD,
            "engine.sync_log()",
            "gate.release()\ntry:\n    engine.sync_log()\nfinally:\n    gate.acquire()",
        ),
        Edit(
            "api.manager:LogManager._submit_to_group",
            "if not ticket.acknowledged:",
            "if engine.stopped and not ticket.acknowledged:",
        ),
    ),
    "log-write-outside-lock": bug(
        "The leader writes the log without the lock, so a checkpoint can come in between.",
        Edit(
            _LEAD,
            "with self._lock: self._end_gathering(gate) engine.write_log()",
            "with self._lock:\n    self._end_gathering(gate)\nengine.write_log()",
        ),
    ),
    "lock-order-inverted": bug(
        "A leader takes the engine's lock before its turn, and so deadlocks with the last one.",
        Edit(_LEAD, "with self._turn:", "with self._lock, self._turn:\n    pass\nwith self._turn:"),
    ),
    "one-get-woken": bug(
        "A commit wakes one waiting get, however many messages it brings.",
        Edit("api.waiting:Sleepers.wake", "engine.count(queue)", "1"),
    ),
    "follower-ignores-failure": bug(
        "A follower returns when its leader is done, even if the leader's sync has failed.",
        Edit("api.manager:LogManager._submit_to_group", "if not ticket.acknowledged:", "if False:"),
    ),
    "held-get-carried-over": bug(
        "A get whose hold an interrupt elsewhere has undone goes on in the recovered engine.",
        Edit("api.shared:SharedEngine._current_engine", "and not subject.removals", ""),
    ),
    "backup-begun-outside-lock": bug(
        "A backup takes its checkpoint without the lock, while other threads commit.",
        Edit(
            "api.store:Store.backup",
            "self._manager.call(Backup, target, keep)",
            "Backup(engine, target, keep)",
        ),
    ),
    "sync-noted-outside-lock": bug(
        "`Store.sync` notes the last commit after it has let go, and the next one skips that.",
        Edit(
            "api.store:Store.sync",
            "self._manager.call(Engine.sync)",
            "if self.settings.force_sync or self.last_commit != vars(self).get('synced'):\n"
            "    self._manager.call(Engine.sync)\n"
            "    self.synced = self.last_commit",
        ),
    ),
}
