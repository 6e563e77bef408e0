"""Small traces, written by hand or drawn by Hypothesis."""

from hypothesis import strategies as st

from faultfs.trace.operations import Ack, Allocate, Link, Remove, Rename, Sync, Truncate, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT, Directory, File


def recording_of(**files):
    """A recording whose base holds these files."""
    setup = Recording()
    for name, data in files.items():
        setup.emit(Write(setup.create(ROOT, name), 0, data))
    return Recording(setup.snapshot())


@st.composite
def traces(draw, most_calls=6):
    recording = recording_of(a=b"a" * draw(st.sampled_from([0, 100, 4096, 5000])), b=b"b" * 600)
    recording.create(ROOT, "d", "directory")
    recording = Recording(recording.snapshot())
    for number in range(draw(st.integers(1, most_calls))):
        _call(draw, recording, bytes([ord("1") + number]))
    return recording.trace()


def _call(draw, recording, letter):
    def pick(items):
        return draw(st.sampled_from(list(items)))

    live = recording.live
    walk = list(live.walk())
    files = [inode for inode, node in live.nodes.items() if isinstance(node, File)]
    folders = [ROOT, *(inode for _, inode, node in walk if isinstance(node, Directory))]
    entries = [(d, name) for d in folders for name in live.directory(d).entries]
    kind = pick(["write"] * 3 + ["sync"] * 2 + ["size", "new", "remove", "rename", "ack"])
    folder, name, file = pick(folders), pick("abc"), pick(files)
    there = live.nodes.get(live.directory(folder).entries.get(name))
    if kind == "write":
        offset = pick([0, live.file(file).size, 500, 4000])
        recording.emit(Write(file, offset, letter * pick([1, 100, 600])))
        if pick([False, False, True]):
            recording.emit(Sync(file, "write"))
    elif kind == "sync":
        inode, how = pick([file, file, folder]), pick(["fsync", "fsync", "fdatasync", "all"])
        began = pick([None, None, max(len(recording.ops) - 1, 0)])
        recording.emit(Sync(inode, how, began, how != "all" and pick([False, False, True])))
    elif kind == "size":
        recording.emit(pick([Truncate, Truncate, Allocate])(file, pick([0, 50, 3900, 4096, 4200])))
    elif kind == "new" and there is None:
        if (what := pick(["file", "directory", "link"])) != "link":
            recording.create(folder, name, what)
        elif file in (inode for _, inode, _ in walk):
            recording.emit(Link(folder, name, file))
    elif kind == "remove" and there is not None and not getattr(there, "entries", None):
        recording.emit(Remove(folder, name))
    elif kind == "rename" and entries:
        old = pick(entries)
        moved = live.nodes[live.directory(old[0]).entries[old[1]]]
        fits = there is None or (type(there) is type(moved) and not getattr(there, "entries", None))
        if fits and (isinstance(moved, File) or folder in (ROOT, old[0])):
            recording.emit(Rename(*old, folder, name))
    else:
        recording.emit(Ack(len(recording.ops)))
