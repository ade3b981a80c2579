"""Rewrites the docs' tables from the rules in `core/`: python scripts/tables.py"""

import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from profilelease.core import decision, kinds, states
from profilelease.core.leasing import phases
from profilelease.core.logins import login_check
from profilelease.core.terms import Terms
from profilelease.core.writes import classes, operations, outcomes, requests, telemetry
from profilelease.protocol import calls, wire
from profilelease.protocol.options import LeaseOptions

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*MANUAL, ROOT / "ARCHITECTURE.md"]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def sentence(text):
    return text[0].upper() + text[1:]


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def reason(key, row):
    said = f"- **{sentence(row.name)}** (`{key}`). {row.safe_because} It never excuses"
    if len(row.never_excuses) == 1:
        return f"{said} {row.never_excuses[0]}."
    return f"{said}:" + ";".join(f"\n  - {case}" for case in row.never_excuses) + "."


def outcome(key, row):
    return (
        f"- **{sentence(key.replace('_', ' '))}.** {row.when}\n"
        f"  - *In a sensitive step:* {row.in_a_sensitive_step}\n"
        f"  - *Anywhere else:* {row.anywhere_else}"
    )


def option(name, field):
    span = field.check
    limited = isinstance(span, wire.Seconds) and span.most != wire.MAX_SPAN_S
    more = f" It may be from {span.least:g} to {span.most:,g}." if limited else ""
    if get_origin(field.kind) is Literal:
        more = f" Give {' or '.join(f'`{json.dumps(each)}`' for each in get_args(field.kind))}."
    return f"`{name}`", f"`{field.default!r}`", field.about + more


def kinds_of_lease():
    columns = {
        "respects_rest": "Waits for a rest",
        "lets_tasks_go_first": "Lets tasks go first",
        "sends_in_doubt": "A click may repeat a write in doubt",
        "adopts_identity": "Sets the first identity",
        "allows_verdict": "Allows a verdict meanwhile",
    }
    return table(
        ["Kind", "What happens", "`purpose`", "Granted from", *columns.values()],
        [
            (
                sentence(kind.replace("_", " ")),
                row.summary,
                f"`{row.purpose}`",
                listed(row.granted_from),
                *("Yes" if getattr(row, column) else "No" for column in columns),
            )
            for kind, row in kinds.POLICIES.items()
        ],
    )


def methods(callers):
    def row(kind):
        reply = wire.fields(kind.reply_type) if hasattr(kind.reply_type, "_fields") else ()
        return f"`{calls.CDP_PREFIX}{kind.method}`", listed(wire.fields(kind)), listed(reply), kind.__doc__

    return table(["Method", "Parameters", "Result", "What it does"], map(row, calls.made_by(callers)))


def tables():
    decisions = [(row.summary, row.outcome) for row in decision.TABLE]
    decisions.append((f"Otherwise: {decision.OTHERWISE}", states.Outcome.AVAILABLE))
    return {
        "options": table(
            ["Argument", "Default", "Meaning"], [option(*each) for each in wire.fields(LeaseOptions).items()]
        ),
        "transitions": table(
            ["From", "Event", "To", "When"],
            [(f"`{t.source}`", f"`{t.event}`", f"`{t.target}`", t.when) for t in states.TRANSITIONS],
        ),
        "kinds": kinds_of_lease(),
        "causes": table(
            ["Cause", "Meaning"], [(f"`{cause}`", text) for cause, text in states.CAUSES.items()]
        ),
        "decision": table(
            ["#", "Evidence", "Outcome"],
            [(n, text, f"`{outcome}`") for n, (text, outcome) in enumerate(decisions, 1)],
        ),
        "classes": table(["The write", "Class"], [(sentence(row.why), row.risk) for row in classes.CLASSES]),
        "reasons": "\n".join(reason(*each) for each in classes.REASONS.items()),
        "outcomes": "\n".join(outcome(*each) for each in outcomes.OUTCOMES.items()),
        "words": listed(requests.SENSITIVE_WORDS),
        "verbs": listed(requests.READ_VERBS),
        "fields": table(
            ["Where", "Names"],
            [
                ("Fields of the query, a form or a JSON object", listed(operations.FIELDS)),
                ("The same, if none of those is there", listed(operations.FALLBACK_FIELDS)),
                ("Headers", listed(operations.HEADERS)),
                ("JSON lists that hold a batch", f"The body itself, {listed(operations.BATCH_FIELDS)}"),
            ],
        ),
        "vendors": ", ".join(sorted({row.vendor for row in telemetry.ENDPOINTS})),
        "phases": table(
            ["Phase", "What the guard does", "Limit without progress", "After the limit"],
            [
                (f"`{phase}`", row.does, f"{phases.limit_s(phase, Terms()):g} s", row.when_overdue)
                for phase, row in phases.PHASES.items()
            ],
        ),
        "login_check": table(
            ["#", "What the check sees", "Status"],
            [(n, row.reason, f"`{row.status}`") for n, row in enumerate(login_check.TABLE, 1)],
        ),
        "cdp_methods": methods(calls.By.WORKER | calls.By.CONNECTION),
        "file_methods": methods(calls.By.OUTSIDER),
        "verdicts": table(["Verdict", "Meaning"], [(f"`{v}`", text) for v, text in states.VERDICTS.items()]),
    }


def filled(page):
    return re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?(<!-- end -->)", lambda m: f"{m[1]}{tables()[m[2]]}\n{m[3]}", page
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text()))
