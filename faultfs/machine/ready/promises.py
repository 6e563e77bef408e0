"""What a mode of a ready-made machine can promise."""

from dataclasses import replace

from faultfs.errors import UsageError
from faultfs.machine.terms import Mode

AT_ONCE, AFTER_SYNC, AGAINST_KILL, NEVER = "at once", "after sync", "against a kill", "never"
_SENTENCES = {
    AT_ONCE: "A call that has returned survives any crash.",
    AGAINST_KILL: "A call that has returned survives a kill. A power loss may take the last calls.",
    AFTER_SYNC: "What came before a sync that has returned survives any crash.",
    NEVER: "A crash may take the last calls, but leaves a state that the store was in.",
}


def promised(mode: Mode) -> tuple[str, ...]:
    names = (mode.durable,) if isinstance(mode.durable, str) else mode.durable
    if not (isinstance(names, tuple) and names and all(name in _SENTENCES for name in names)):
        known = ", ".join(map(repr, _SENTENCES))
        raise UsageError(f"A mode cannot be durable {mode.durable!r}. Choose from {known}.")
    return names


def with_sentence(mode: Mode) -> Mode:
    sentence = " ".join(_SENTENCES[name] for name in promised(mode))
    return replace(mode, promise=mode.promise or sentence)
