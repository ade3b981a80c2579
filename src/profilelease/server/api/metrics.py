"""Prometheus metrics. All are read from the store, so every server reports the whole fleet, across restarts."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, product

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from profilelease.core.questions import QuestionStatus
from profilelease.core.states import Cause, Outcome
from profilelease.core.writes.approvals import ApprovalStatus
from profilelease.services import console_views
from profilelease.services.context import Fleet
from profilelease.store import tallies


class FleetCollector(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def collect(self) -> Iterator[Metric]:
        store = self._fleet.store
        totals, bounds_s = tallies.read(store), tallies.bucket_bounds_s(store)
        summary = console_views.summary(self._fleet, totals)

        profiles = GaugeMetricFamily("profilelease_profiles", "Profiles, by state.", labels=["state"])
        for state, count in summary.profiles.items():
            profiles.add_metric([state], count)
        yield profiles

        yield GaugeMetricFamily(
            "profilelease_open_reviews", "Profiles that wait for a verdict.", summary.reviews
        )
        yield GaugeMetricFamily(
            "profilelease_logged_out_profiles", "Profiles that are logged out.", summary.logouts
        )
        yield GaugeMetricFamily(
            "profilelease_out_of_use_profiles",
            "Available profiles that are disabled or logged out.",
            summary.out_of_use,
        )
        for kind, oldest in (("review", summary.oldest_review_at), ("logout", summary.oldest_logout_at)):
            age_s = max(store.now() - oldest.timestamp(), 0) if oldest else 0
            yield GaugeMetricFamily(
                f"profilelease_oldest_{kind}_age_seconds", "The longest wait, or 0.", age_s
            )

        # Zeros too: increase() cannot see a series go from absent to 1.
        incidents = CounterMetricFamily(
            "profilelease_incidents", "Decided incidents.", labels=["cause", "outcome"]
        )
        for labels in product(Cause, Outcome):
            incidents.add_metric(labels, totals["incidents"].get(" ".join(labels), 0))
        yield incidents

        yield GaugeMetricFamily(
            "profilelease_waiting_approvals", "Writes that wait for approval.", summary.approvals
        )
        yield GaugeMetricFamily(
            "profilelease_waiting_questions", "Questions that tasks wait on.", summary.questions
        )
        for name, statuses in (("approvals", ApprovalStatus), ("questions", QuestionStatus)):
            text = f"{name.capitalize()} that have ended."
            ended = CounterMetricFamily(f"profilelease_{name}", text, labels=["status"])
            for status in statuses:
                if status != "waiting":
                    ended.add_metric([status], totals[name].get(status, 0))
            yield ended

        refused = totals["refused"].get("", 0)
        yield CounterMetricFamily(
            "profilelease_refused_writes", "Store writes refused for a stale token.", refused
        )

        attempts = CounterMetricFamily(
            "profilelease_webhook_attempts", "Attempts, by result.", labels=["result"]
        )
        for result in ("delivered", "failed", "abandoned"):
            attempts.add_metric([result], totals["webhook"].get(result, 0))
        yield attempts

        yield _histogram("decision", "From quarantine to the automatic decision.", totals, bounds_s)
        yield _histogram("review", "From the start of a review to a person's verdict.", totals, bounds_s)


def _histogram(name: str, text: str, totals: tallies.Totals, bounds_s: Sequence[int]) -> Metric:
    labels = [*map(str, bounds_s), "+Inf"]
    buckets = list(zip(labels, accumulate(totals[name].get(label, 0) for label in labels), strict=True))
    return HistogramMetricFamily(f"profilelease_{name}_seconds", text, buckets, totals[name].get("sum", 0))
