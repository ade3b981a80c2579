"""Rewrites the tables of docs/recovery.md from the rules in `core/`: python scripts/tables.py"""

import re
from pathlib import Path

from profilelease.core import decision, requests, states

PAGE = Path(__file__).parent.parent / "docs" / "recovery.md"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def tables():
    decisions = [(row.summary, row.outcome) for row in decision.TABLE]
    decisions.append((f"Otherwise: {decision.OTHERWISE}", states.Outcome.AVAILABLE))
    return {
        "transitions": table(
            ["From", "Event", "To", "When"],
            [(f"`{t.source}`", f"`{t.event}`", f"`{t.target}`", t.when) for t in states.TRANSITIONS],
        ),
        "causes": table(
            ["Cause", "Meaning"], [(f"`{cause}`", text) for cause, text in states.CAUSES.items()]
        ),
        "decision": table(
            ["#", "Evidence", "Outcome"],
            [(n, text, f"`{outcome}`") for n, (text, outcome) in enumerate(decisions, 1)],
        ),
        "classes": table(
            ["The write", "Class"], [(row.why[0].upper() + row.why[1:], row.risk) for row in requests.CLASSES]
        ),
        "words": ", ".join(f"`{word}`" for word in requests.SENSITIVE_WORDS),
        "verdicts": table(["Verdict", "Meaning"], [(f"`{v}`", text) for v, text in states.VERDICTS.items()]),
    }


def filled(page):
    return re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?(<!-- end -->)", lambda m: f"{m[1]}{tables()[m[2]]}\n{m[3]}", page
    )


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text()))
