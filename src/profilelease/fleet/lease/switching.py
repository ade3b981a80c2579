"""Giving a lease its next task: what the rule in `core/progress.py` has to be told from the store."""

from collections.abc import Sequence

from profilelease.core import admission, progress
from profilelease.core.change import Change, Situation
from profilelease.core.records import Options
from profilelease.core.writes.rules import Rule
from profilelease.store import rules
from profilelease.store.store import Store


class Switch:
    """One for a lease, with the settings and rules that its guard was started with."""

    def __init__(self, store: Store, tag: str | None, options: Options, user_rules: Sequence[Rule]) -> None:
        self._store, self._tag, self._options, self._rules = store, tag, options, list(user_rules)

    def to(self, s: Situation, token: int, task_id: str | None) -> Change:
        """A fenced rule. It reads anew each time that it runs, as another profile may have claimed the task."""
        name = s.profile.name
        return progress.switch_task(
            s,
            token,
            self._look_up(name, task_id) if task_id else None,
            lambda options: options == self._options and rules.read(self._store, name) == self._rules,
        )

    def _look_up(self, name: str, task_id: str) -> progress.NextTask:
        store = self._store
        known = store.task(task_id)
        if known and known.profile != name and self._tag:
            home = store.read(known.profile, or_blank=True)
            if self._tag in home.profile.options.tags and admission.may_move(home, known):
                store.update(known.profile, lambda s: admission.let_move(s, store.task(task_id)))
                known = store.task(task_id)
        elsewhere = store.read(known.profile, or_blank=True) if known and known.profile != name else None
        return progress.NextTask(task_id, known, elsewhere, self._tag)
