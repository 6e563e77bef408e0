"""Keeps users' text from acting as anything but text."""


def printable(text: str) -> str:
    """Spell out control characters, other than newline and tab, and bytes that are not text."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else char.encode("unicode_escape").decode()
        for char in text
    )


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def shortened(text: str, limit_chars: int) -> str:
    """Keep both ends: a torn value usually goes wrong at its end."""
    half = limit_chars // 2
    short = f"{text[:half]} … {len(text) - 2 * half:,} more characters … {text[-half:]}"
    return min(text, short, key=len)


def duration(seconds: float) -> str:
    """A rough one, for an estimate."""
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(max(1, round(seconds)), "second")
