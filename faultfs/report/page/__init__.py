"""The report as one HTML file that needs no network.

Everything but the picture of a trace is plain HTML, so the page also works without scripts.
"""

import json
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from faultfs.report import scope, words
from faultfs.report.answers import answers, damage_losses
from faultfs.report.comparison import comparison
from faultfs.report.excerpt import excerpt, setup_length
from faultfs.report.folder import SIGNATURE
from faultfs.report.grid import grid
from faultfs.report.schema import Report


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.filters["prose"] = _prose
    return environment.from_string(_asset("page.html"))


def page(report: Report) -> str:
    style, script = _asset("page.css"), _asset("trace.js") + _asset("page.js")
    anchors = {id(f): f"finding-{number}" for number, f in enumerate(report.findings, 1)}
    anchors |= {id(f): f"allowed-{number}" for number, f in enumerate(report.allowed_losses, 1)}
    return _template().render(
        report=report,
        words=words,
        scope=scope,
        grid=grid(report),
        comparison=comparison(report),
        anchor=lambda finding: anchors[id(finding)],
        setup_length=setup_length,
        excerpt=excerpt,
        answers=answers(report),
        damage_losses=damage_losses(report),
        signature=Markup(SIGNATURE),
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        # No `<` may stand in a script element, where HTML's own escapes do not apply.
        traces=Markup(json.dumps(_traces(report), separators=(",", ":")).replace("<", r"\u003c")),
    )


def _printable(value: object) -> object:
    return words.block(value.replace("\r\n", "\n")) if type(value) is str else value


def _prose(text: str) -> Markup:
    """A sentence, in which backticks mark code."""
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if is_code else piece
        for piece, is_code in words.code_spans(words.line(text))
    )


def _traces(report: Report) -> dict[str, Any]:
    """Each trace as a flat list of six numbers per operation, most of which index `strings`."""
    strings: dict[str, int] = {}
    site = cache(words.site)
    traces = []
    for finding in report.findings + report.allowed_losses:
        numbers = []
        for op in finding.operations:
            for text in (op.kind, words.file_name(op.file), op.text, op.fate, site(op.site)):
                numbers.append(strings.setdefault(text, len(strings)))
            numbers.append(-1 if op.step is None else op.step)
        traces.append(numbers)
    return {
        "strings": [words.line(text) for text in strings],
        "traces": traces,
        "fates": words.FATES,
    }
