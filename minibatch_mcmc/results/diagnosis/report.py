"""A diagnosis as one HTML page."""

import base64
import io
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import matplotlib.pyplot as plt

from minibatch_mcmc.results.diagnosis import figures
from minibatch_mcmc.results.diagnosis.findings import Findings

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; padding: .6rem 1rem; border-radius: .4rem }
h2 { font-size: 1.15rem; margin: 2rem 0 .2rem }
.ok { background: #dcf2e0 } .fail { background: #fbe0dd }
table { border-collapse: collapse } img { max-width: 100% } p { margin: 0 0 .6rem; color: #444 }
td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; vertical-align: top }
td:last-child { overflow-wrap: anywhere }
"""


def page(found: Findings) -> str:
    checks = [
        ("ok" if c.ok else "FAIL", name, c.finding if c.ok else f"{c.finding}. {c.remedy}")
        for name, c in found.checks.items()
    ]
    parts = [
        f'<h1 class="{"ok" if found.ok else "fail"}">{escape(found.verdict)}</h1>',
        _table(checks),
    ]
    if found.calibration:
        of_classes, note = "accuracy" in found.scores, "Points below the line mean overconfidence."
        parts.append(
            _plot("Calibration", note, figures.calibration, *found.calibration, of_classes)
        )
        parts.append(_table((k.replace("_", " "), x) for k, x in found.scores.items()))
    if found.traces:
        note = "The quantities that mixed worst. Chains should overlap, with no trend."
        parts.append(_plot("Traces", note, figures.traces, found.traces))
        note = "Each chain's ranks among all draws should be uniform. One chain is split in halves."
        parts.append(_plot("Ranks", note, figures.ranks, found.traces))
    rows = found.statistics["rows_read"]
    note = f"{rows.mean():,.1f} for each draw, on average."
    parts.append(_plot("Rows read", note, figures.per_draw, rows, "rows"))
    if "steps_per_cycle" in found.settings:
        parts.append(
            _plot("Step-size cycle", "Every cycle is alike.", figures.cycle, found.settings)
        )
    elif (sizes := found.statistics.get("step_size")) is not None:
        parts.append(_plot("Step size", "At each draw.", figures.per_draw, sizes, "step size"))
    parts += ["<h2>Settings</h2>", _table(found.settings.items())]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(found.verdict)}</title><style>{_STYLE}</style>{''.join(parts)}</html>"
    )


def _table(rows: Iterable[Iterable[Any]]) -> str:
    def cell(value: Any) -> str:
        text = f"{value:.4g}" if isinstance(value, float) else str(value)
        return ('<td class="fail">' if text == "FAIL" else "<td>") + escape(text) + "</td>"

    return f"<table>{''.join('<tr>' + ''.join(map(cell, row)) + '</tr>' for row in rows)}</table>"


def _plot(title: str, note: str, draw: Callable[..., None], *arguments: Any) -> str:
    image = io.BytesIO()
    # A site's name may hold dollar signs, which are not mathematics.
    with plt.rc_context({"text.parse_math": False, "text.usetex": False, "interactive": False}):
        draw(*arguments)
        plt.savefig(image, format="png", dpi=100)
        plt.close()
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<h2>{title}</h2><p>{escape(note)}</p><img alt="{title}" src="{source}">'
