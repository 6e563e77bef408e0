"""Bugs that show only when the disk gives an error."""

from stateful.plants.edits import Edit, bug


def _retried(function: str) -> Edit:
    sync = "self.file.device.sync()"
    return Edit(function, sync, f"try:\n    {sync}\nexcept OSError:\n    {sync}")


PLANTS = {
    "log-fsync-retried": bug(
        "A failed sync of the log is repeated and believed.", _retried("engine.log:Log._sync_file")
    ),
    "page-fsync-retried": bug(
        "A failed sync of page.db is repeated and believed.", _retried("engine.pages:PageFile.sync")
    ),
    "write-error-swallowed": bug(
        "A write that fails is taken as done.",
        Edit(
            "disk.files:File.write",
            "written = self.device.write(offset, data)",
            "try:\n"
            "    written = self.device.write(offset, data)\n"
            "except OSError:\n"
            "    written = len(data)",
        ),
    ),
    "short-write-taken-as-whole": bug(
        "A write that stores only a part is taken as whole.",
        Edit("disk.files:File.write", "while written < len(data):", "while False:"),
    ),
    "failure-not-sticky": bug(
        "The store goes on after a failed write or sync.",
        Edit("engine.pipeline:Pipeline.fail", "self.stopped = True", "pass"),
        Edit("engine.pipeline:Pipeline.fail", "self.failure = self.failure or error", "pass"),
    ),
    "no-reserved-space": bug(
        "Puts are accepted with no room kept for the checkpoint that must store them.",
        Edit("engine.pipeline:Pipeline._make_room", "if cost <= spare:", "if True:"),
    ),
}
