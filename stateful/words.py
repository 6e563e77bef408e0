"""Queues in a line of text, for the `expected` and `recovered` of a finding."""

from collections.abc import Iterable
from zlib import crc32

from stateful.model import Contents, Stored

_MOST_MESSAGES = 12


def messages_text(messages: Iterable[Stored], flags: bool = False) -> str:
    texts = [_message_text(message, flags) for message in messages]
    if len(texts) > _MOST_MESSAGES:
        half = _MOST_MESSAGES // 2
        texts[half:-half] = [f"… {len(texts) - 2 * half} more …"]
    return ", ".join(texts) or "no messages"


def store_text(number: int, contents: Contents, flags: bool = False) -> str:
    queues = (f"queue {name}: {messages_text(contents[name], flags)}" for name in sorted(contents))
    return f"after commit {number} · {' · '.join(queues) or 'no queues'}"


def _message_text(message: Stored, flags: bool) -> str:
    facts = [f"{len(message.body):,} B", f"checksum {crc32(message.body) & 0xFFFF:04x}"]
    if message.expires_at is not None:
        facts.append(f"expires at {message.expires_at:g}")
    if message.delivery_count:
        facts.append(f"returned {message.delivery_count}x")
    if flags and message.possibly_delivered:
        facts.append("possibly delivered")
    return f"message {message.id} ({', '.join(facts)})"
