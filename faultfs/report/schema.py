"""The content of `report.json`, from which every other rendering is made."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

FORMAT = 2

Mask = Annotated[str, Meta(pattern=r"^[0-9a-f]*$")]
"""A hexadecimal number, with a bit for each member of a set."""

Verdict = Literal["pass", "fail", "inconclusive"]
Kind = Literal["lost", "corrupt"]
Outcome = Literal["pass", "allowed", "lost", "corrupt", "inconclusive", "unchecked"]
"""`allowed` is a loss that the mode permits. `unchecked` was never evaluated."""
HARMED: frozenset[Outcome] = frozenset({"allowed", "lost", "corrupt"})
"""Those in which data was seen to be lost or wrong."""
OperationFate = Literal["durable", "kept", "lost", "torn", "garbled", "failed", "later", ""]
"""`durable` was synced, `kept` was not and survived, `later` lies past the cut."""


class Operation(Struct, frozen=True, omit_defaults=True, gc=False):
    """One operation of a trace, in words."""

    kind: Literal["write", "size", "name", "sync", "ack", "other", "cut"]
    file: str
    """Its lane: a path relative to the root. Empty for acknowledgements and cuts."""
    text: str
    fate: OperationFate = ""
    site: str = ""
    step: int | None = None
    """An index into `Finding.history`."""


class Step(Struct, frozen=True, omit_defaults=True):
    text: str
    note: str = ""
    """Such as `acknowledged` or `power lost here`."""
    threads: list[tuple[str, str]] = []
    """What the threads did in this step, in order: a thread's name, and a line."""


class Confirmation(Struct, frozen=True):
    """One attempt to reproduce a finding on a real file system."""

    fs: str
    kernel: str
    reproduced: bool


class Finding(Struct, kw_only=True):
    id: str
    """Names the cause. It is the same in every run and shard, also after source lines move."""
    kind: Kind
    fault: str
    models: list[str]
    mode: str = ""
    guarantee: str = ""
    file: str = ""
    """The file that was shown to be at fault, with a star for each counted or random part."""
    summary: str
    steps: int
    """The size of the shrunk case: a machine's steps, or the operations that must be lost."""
    case: str = ""
    """Relative to the report."""
    states: int = 1
    """How many failing states have this cause."""
    example: int | None = None
    """The number of the history or state that found it. Merging keeps the lowest of a cause."""
    same_as: str = ""
    """Equal for the findings that shrinking has shown to have one cause. A report shows one."""
    causes: list[list[str]] = []
    """A machine's finding can stand for several failures. Each is known by any one of its ids."""
    aliases: list[str] = []
    """The ids of the findings that were merged into this one, so that a baseline knows them."""
    history: list[Step] = []
    operations: list[Operation] = []
    """The trace, with an entry of kind `cut` at each crash."""
    expected: str = ""
    recovered: str = ""
    error: str = ""
    """The check's error or output, or the stack of a recovery that hung or died."""
    advice: list[str] = []
    cut_short: list[str] = []
    """What could not be finished, in sentences: the shrink, or the proof of advice."""
    repeats: int = 0
    """How many times in a row the case failed when it was run again."""
    confirmations: list[Confirmation] = []
    known: bool = False
    """The baseline has it, so it does not fail the run."""


class Cell(Struct, kw_only=True):
    """The worst outcome for mode, fault and guarantee (`verify`) or fault and model (`run`)."""

    mode: str = ""
    fault: str
    model: str = ""
    guarantee: str = ""
    outcome: Outcome
    states: int

    @property
    def is_allowed_damage(self) -> bool:
        """Such a loss says nothing about the mode, whose promise is for crashes and errors."""
        return self.fault == "damage" and self.outcome == "allowed"


class Coverage(Struct, kw_only=True, omit_defaults=True):
    """How much of one fault was tried in one mode and model, and how much there is."""

    mode: str = ""
    fault: str
    model: str = ""
    kinds: int
    kinds_tried: int
    cuts: int
    cuts_tried: int
    kind_mask: Mask = ""
    cut_mask: Mask = ""
    """Which were tried. Only the report of a shard needs these two, to be merged."""
    absent_mask: Mask = ""
    """The kinds that a shard has found not to occur, and has left out of `kinds`."""


class Code(Struct, frozen=True):
    """The lines and branches of one file. `faultfs.report.code` numbers them."""

    measured: Mask
    work: Mask
    recovery: Mask


class Evidence(Struct, frozen=True):
    """Something that a run must see, in any of its workers or shards."""

    seen: bool
    missing: str
    """What the report says if no part of the run has seen it."""
    required: bool = True
    """Without it there is no pass. Otherwise `missing` names something that was not tested."""


class Cost(Struct, frozen=True):
    threads: int
    commits_per_second: float
    syncs_per_commit: float
    p99_ms: float


class Mode(Struct, kw_only=True):
    states_checked: int = 0
    acked_lost_max: int = 0
    damaged_states_lost: int = 0
    """How many states with damage at rest lost commits, where the machine allows that."""
    promise: str = ""
    """The true bound on loss, in a sentence."""
    setting: str = ""
    """What selects this mode, as the user would type it."""
    bound: str = ""
    """The most that it can lose at the user's settings, in a few words."""
    configured: bool = False
    """The user's configuration file selects this mode."""
    costs: list[Cost] = []
    phases: dict[str, int] = {}
    """Cuts in each phase that the machine declares. A phase with none is inconclusive."""


class Scope(Struct, kw_only=True):
    histories: int = 0
    """Machine histories, or recordings of the workload."""
    cut_points: int = 0
    distinct_states: int = 0
    exhaustive: bool = False
    faults: list[str] = []
    models: list[str] = []
    devices: list[str] = []
    not_tested: list[str] = []


class Shard(Struct, frozen=True):
    index: int
    """From 1 to `count`."""
    count: int

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count:
            raise ValueError(f"there is no shard {self.index} of {self.count}")

    def takes(self, number: int) -> bool:
        """Whether the piece of work with this number, or stable hash, is this shard's."""
        return number % self.count == self.index - 1


class Report(Struct, kw_only=True):
    format: int = FORMAT
    verdict: Verdict = "inconclusive"
    command: Literal["verify", "run"]
    target: str
    date: str = ""
    """When the run began, in ISO 8601."""
    planted: str = ""
    """The bug that was put in on purpose, with its description."""
    seed: int
    run_key: str = ""
    """Equal for the shards of one run: a hash of the target and all options that shape the work."""
    shard: Shard | None = None
    merged_shards: list[Shard] = []
    """The shards that a merged report holds."""
    folder: str = ""
    """Where the report was written. Replay commands start with it."""
    workers: int = 1
    versions: dict[str, str] = {}
    states_checked: int = 0
    """Recoveries that really ran."""
    seconds: float = 0.0
    first_failure: tuple[float, int] | None = None
    """The seconds and the states that had been spent when the first failure came."""
    modes: dict[str, Mode] = {}
    guarantees: dict[str, str] = {}
    """Each guarantee's statement, by name."""
    grid: list[Cell] = []
    findings: list[Finding] = []
    allowed_losses: list[Finding] = []
    inconclusive: list[str] = []
    """Why this run cannot pass, in sentences."""
    coverage: list[Coverage] = []
    code: dict[str, Code] = {}
    """What was reached of the code under test, by file."""
    largest: dict[str, int] = {}
    """The highest value that the machine reached of each quantity that it names."""
    evidence: dict[str, Evidence] = {}
    flips: int = 0
    """How often one state both failed and passed."""
    caps: list[str] = []
    """The limits that the run came up against, in sentences."""
    interrupted: bool = False
    scope: Scope = field(default_factory=Scope)
    notes: list[str] = []
