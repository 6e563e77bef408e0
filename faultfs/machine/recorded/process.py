"""One process of a history, as its worker sees it: a real one, or the transcript of one."""

import io
import math
import pickle
import time
from abc import ABC, abstractmethod
from base64 import b64decode
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from faultfs import faults
from faultfs.errors import InconclusiveError
from faultfs.machine import hypothesis_api
from faultfs.machine.base import Machine, Restart
from faultfs.machine.hypothesis_api import REJECTIONS
from faultfs.machine.recorded import child, events
from faultfs.machine.recorded.child import Request
from faultfs.machine.recorded.events import Event, Result
from faultfs.machine.recorded.workspace import Workspace
from faultfs.processes.channel import Channel
from faultfs.processes.relocation import placed, portable_link
from faultfs.recorders import Acknowledge, Job, Recorded
from faultfs.recorders.failing import Outcome
from faultfs.recorders.simdisk import SimDisk
from faultfs.recorders.strace.live import LiveRecording
from faultfs.trace.operations import Ack, Evict, Op, Sync
from faultfs.trace.tree import OUTSIDE, Directory

_BUSY_FACTOR = 10
"""A call that keeps using files has so many more times the limit, since strace slows it down."""


class Process(ABC):
    """Plays the events of each call on the history's journal and simulated disk."""

    def __init__(self, machine: Machine, disk: SimDisk) -> None:
        self._machine, self._disk = machine, disk
        self.played = 0
        """How many events have taken effect."""
        self._cuts: list[int] = []
        """The cut before each operation that has been played."""

    @abstractmethod
    def call(self, request: Request, data: Mapping[str, Any]) -> Any:
        """`data` holds the rule's `st.data()` arguments. A crash raises `Crashed`."""

    @abstractmethod
    def can_run(self, rule: str) -> bool: ...

    @abstractmethod
    def end(self) -> None:
        """Raise `InconclusiveError` if its trace may have missed anything."""

    @abstractmethod
    def close(self) -> None: ...

    def _play(self, event: Event, data: Mapping[str, Any]) -> Any:
        """Return what the process is to be told, if anything."""
        answer = self._apply(event, data)
        self.played += 1
        return answer

    def _apply(self, event: Event, data: Mapping[str, Any]) -> Any:
        journal = self._machine._journal
        match event:
            case events.DiskCall():
                return self._disk.injector.outcome(event.call, name=event.path)
            case events.Note():
                journal.note(event.value)
            case events.Acknowledged():
                journal.ack(event.value)
            case events.Mark():
                journal.mark(*event)
            case events.Attributes():
                self._adopt(*pickle.loads(event.pickled))
            case events.Said():
                hypothesis_api.say(*event)
            case events.Question():
                return Result.returning(getattr(journal, event.about)(), event.about)
            case events.Draw():
                return _drawn(data[event.argument], pickle.loads(event.strategy))
            case Result():
                raise AssertionError("a result ends its call, and is not played")
            case _:
                self._emit(event)
        return None

    def _emit(self, op: Op) -> None:
        recording = self._disk.recording
        if isinstance(op, Sync) and op.began:
            op = replace(op, began=self._cuts[-op.began])
        if not isinstance(op, Evict):
            self._cuts.append(len(recording.ops))
        recording.emit(op)

    def _adopt(self, attributes: dict[str, Any], unpicklable: set[str], checked: set[str]) -> None:
        self._machine._checked.update(checked)
        for name in child.attributes_of(self._machine).keys() - attributes.keys() - unpicklable:
            del vars(self._machine)[name]
        vars(self._machine).update(attributes)


class ReplayedProcess(Process):
    """Runs no code of the store's."""

    def __init__(self, machine: Machine, disk: SimDisk, transcript: list[Event]) -> None:
        super().__init__(machine, disk)
        self._events = iter(transcript)

    def call(self, request: Request, data: Mapping[str, Any]) -> Any:
        for event in self._events:
            if isinstance(event, Result):
                return event.deliver()
            self._play(event, data)
        raise AssertionError("the steps go on past the end of their transcript")

    def can_run(self, rule: str) -> bool:
        return True

    def end(self) -> None:
        pass

    def close(self) -> None:
        pass


class RealProcess(Process):
    """It starts with the files that the simulated disk shows, and adds to `transcript`."""

    def __init__(
        self, machine: Machine, disk: SimDisk, workspace: Workspace, transcript: list[Event]
    ) -> None:
        super().__init__(machine, disk)
        self._workspace, self._transcript = workspace, transcript
        self._waiting: deque[Event] = deque()
        """What has happened, and is not played yet."""
        self._in_step = False
        self._seen_ops = len(disk.recording.ops)
        self._own_evictions: list[Evict] = []
        self._notes = io.BytesIO()
        self._note_unpickler = pickle.Unpickler(self._notes)
        self._inherited = child.inherited(machine)
        self._recorded: Recorded | None = None
        self._requests, theirs = Channel.pair()

        def serve(root: Path, ack: Acknowledge) -> None:
            self._requests.close()
            child.Child(machine, theirs, ack).serve(root)

        child.prepare()
        files = disk.snapshot().replacing(OUTSIDE, Directory())
        self._root = workspace.show(files)
        job = Job(serve, self._root, placed(files, self._root), math.inf)
        try:
            self._live = LiveRecording(job, self._decide, workspace.changed_outside)
        except BaseException:
            self._requests.close()
            raise
        finally:
            theirs.close()
        self._following = self._live.follow()

    def call(self, request: Request, data: Mapping[str, Any]) -> Any:
        self._pass_on_evictions()
        self._in_step = True
        try:
            for _ in self._until_ended(request):
                while self._waiting:
                    self._transcript.append(event := self._waiting.popleft())
                    if isinstance(event, Result):
                        return event.deliver()
                    if (answer := self._play(event, data)) is not None:
                        self._send(answer, "What is drawn")
        finally:
            self._in_step, self._seen_ops = False, len(self._disk.recording.ops)

    def can_run(self, rule: str) -> bool:
        """What the store does meanwhile is played in the next step."""
        self._pass_on_evictions()
        for _ in self._until_ended(Request("precondition", rule)):
            for event in list(self._waiting):
                if isinstance(event, Result | events.Question):
                    self._waiting.remove(event)
                    if isinstance(event, Result):
                        return bool(event.deliver())
                    self._send(self._apply(event, {}), "An answer")
        return False

    def end(self) -> None:
        recorded = self._kill()
        self._workspace.changed_outside.update(recorded.changed_outside)
        if recorded.gaps:
            raise InconclusiveError(" ".join(recorded.gaps))

    def _kill(self) -> Recorded:
        if self._recorded is None:
            self._recorded = self._live.end()
        return self._recorded

    def close(self) -> None:
        self._live.close()
        self._requests.close()

    def _until_ended(self, request: Request) -> Iterator[None]:
        """Send `request`, and yield whenever events are waiting. A death or hang is its result."""
        if self._recorded is None:
            known = child.bare(self._machine._journal.known)
            self._send((request, known), f"An argument of {request.name or request.kind}()")
            limit_seconds, started = self._workspace.limit_seconds, time.monotonic()
            for _ in self._following:
                self._collect()
                yield
                if self._requests.unsent:
                    self._requests.offer()
                active_at = min(self._live.active_at, started + limit_seconds * _BUSY_FACTOR)
                if time.monotonic() > max(active_at, started) + limit_seconds:
                    self._end_with(request, self._workspace.note_hang(), hung=True)
                    break
            else:
                self._collect()
                yield
        if not self._waiting:
            self._end_with(request, "ended its process", hung=False)
        yield

    def _end_with(self, request: Request, reason: str, hung: bool) -> None:
        failure = self._kill().failure
        if hung or not self._machine.failing:
            what = f"{request.name}()" if request.kind == "rule" else ""
            opening = request.kind in child.FORWARDED
            what = "Recovery" if opening else what or f"The {request.kind}"
            self._waiting.append(Result.fatal(what, reason, "" if hung else failure, opening))
        else:  # a store may end its process after a disk error
            if request.kind == "open":  # or it might never open
                self._disk.injector.capacity_bytes = None
            self._waiting.append(Result(pickle.dumps(Restart()), raised=True))

    def _collect(self) -> None:
        for op in self._live.take():
            if isinstance(op, Ack):
                self._waiting.append(self._decoded(op.value))
            elif not any(op is own for own in self._own_evictions):
                self._waiting.append(portable_link(op, self._root))

    def _decoded(self, text: str) -> Event:
        message: Event = pickle.loads(b64decode(text))
        if isinstance(message, events.Note):
            self._notes.seek(0)
            self._notes.write(message.value)
            self._notes.seek(0)
            return events.Note(self._note_unpickler.load())
        return message

    def _decide(self, call: faults.Call, path: str) -> Outcome | None:
        if not self._in_step:
            return None
        self._transcript.append(event := events.DiskCall(call, path))
        outcome: Outcome | None = self._play(event, {})
        return outcome

    def _pass_on_evictions(self) -> None:
        """Those that the history has made between two calls."""
        ops = self._disk.recording.ops
        for op in ops[self._seen_ops :]:
            if isinstance(op, Evict) and self._recorded is None:
                self._own_evictions.append(op)
                self._live.evict(op)
        self._seen_ops = len(ops)

    def _send(self, message: object, what: str) -> None:
        places = {id(each): index for index, each in enumerate(self._inherited)}
        pickler = pickle.Pickler(buffer := io.BytesIO())
        pickler.persistent_id = lambda value: places.get(id(value))  # type: ignore[method-assign]
        try:
            pickler.dump(message)
        except Exception as error:
            raise events.cannot_travel(what, error) from None
        self._requests.offer(buffer.getvalue())


def _drawn(data: Any, strategy: hypothesis_api.Strategy) -> Result:
    try:
        return Result.returning(data.draw(strategy), "draw")
    except REJECTIONS as rejection:
        return Result(pickle.dumps(rejection), raised=True)
