"""Third-party endpoints that only take in analytics or error reports, and so cannot act on an account.

A row needs the vendor's own host and the path that its browser library posts to. The same hosts often serve the
vendor's dashboard or management API, where a write is real. Payment, chat and sign-in vendors do not belong here.
"""

import functools
import re
from typing import NamedTuple


class Endpoint(NamedTuple):
    """`*` stands for letters, digits, `_` and `-`: never a dot or a slash. A path may end with a slash."""

    vendor: str
    hosts: tuple[str, ...]
    paths: tuple[str, ...]


ENDPOINTS = (
    Endpoint("Amplitude", ("api2.amplitude.com", "api.eu.amplitude.com"), ("/2/httpapi", "/batch")),
    Endpoint("Amplitude", ("api-sr.amplitude.com",), ("/sessions/v2/track",)),
    Endpoint(
        "Azure Application Insights",
        (
            "dc.services.visualstudio.com",
            "dc.applicationinsights.azure.com",
            "*.in.applicationinsights.azure.com",
        ),
        ("/v2/track", "/v2.1/track"),
    ),
    Endpoint("Bugsnag", ("notify.bugsnag.com", "sessions.bugsnag.com"), ("/",)),
    Endpoint("Cloudflare Web Analytics", ("cloudflareinsights.com",), ("/cdn-cgi/rum",)),
    Endpoint(
        "Datadog",
        (
            # Each is a domain of its own, which anyone could register a look-alike of: no `*` here.
            "browser-intake-datadoghq.com",
            "browser-intake-datadoghq.eu",
            "browser-intake-us3-datadoghq.com",
            "browser-intake-us5-datadoghq.com",
            "browser-intake-ap1-datadoghq.com",
            "browser-intake-ap2-datadoghq.com",
            "browser-intake-ddog-gov.com",
            "*.browser-intake-datadoghq.com",
            "*.browser-intake-datadoghq.eu",
        ),
        ("/api/v2/rum", "/api/v2/logs", "/api/v2/replay"),
    ),
    Endpoint("Fullstory", ("rs.fullstory.com",), ("/rec/page", "/rec/bundle", "/rec/bundle/v2")),
    Endpoint("Google Ads", ("www.google.com",), ("/ccm/collect",)),
    Endpoint(
        "Google Analytics",
        ("*.google-analytics.com", "stats.g.doubleclick.net"),
        ("/collect", "/g/collect", "/j/collect"),
    ),
    Endpoint(
        "Google Analytics",
        ("analytics.google.com", "*.analytics.google.com", "www.google.com"),
        ("/g/collect",),
    ),
    Endpoint("Hotjar", ("in.hotjar.com",), ("/api/v2/client/sites/*/visit-data",)),
    Endpoint("Hotjar", ("content.hotjar.io", "metrics.hotjar.io"), ("/",)),
    Endpoint("Meta Pixel", ("www.facebook.com",), ("/tr",)),
    Endpoint("Microsoft Clarity", ("*.clarity.ms",), ("/collect",)),
    # Not /engage or /groups, which change and delete stored profiles.
    Endpoint(
        "Mixpanel", ("api-js.mixpanel.com", "api.mixpanel.com", "api-eu.mixpanel.com"), ("/track", "/record")
    ),
    Endpoint(
        "New Relic",
        ("bam.nr-data.net", "bam-cell.nr-data.net", "bam.eu01.nr-data.net"),
        ("/1/*", "/events/1/*", "/jserrors/1/*", "/ins/1/*", "/resources/1/*", "/browser/blobs"),
    ),
    Endpoint("Plausible", ("plausible.io",), ("/api/event",)),
    Endpoint("PostHog", ("us.i.posthog.com", "eu.i.posthog.com"), ("/e", "/i/v0/e", "/batch", "/s")),
    Endpoint("Rollbar", ("api.rollbar.com",), ("/api/1/item",)),
    Endpoint(
        "Segment",
        ("api.segment.io", "events.eu1.segmentapis.com"),
        ("/v1/t", "/v1/p", "/v1/i", "/v1/m", "/v1/b", "/v1/track", "/v1/page", "/v1/identify", "/v1/batch"),
    ),
    Endpoint(
        "Sentry",
        ("*.ingest.sentry.io", "*.ingest.us.sentry.io", "*.ingest.de.sentry.io"),
        ("/api/*/envelope", "/api/*/store"),
    ),
)

# Compiling the pattern would hold up a lease's first write, and most leases never need it.
_HOSTS_ENDS = {host.rpartition("*")[2].lower() for row in ENDPOINTS for host in row.hosts}


def vendor_of(url: str) -> str | None:
    """The vendor whose ingestion endpoint this is. A URL in any but the plainest spelling has none."""
    lowered = url.lower()
    match = _pattern().match(url) if any(end in lowered for end in _HOSTS_ENDS) else None
    return ENDPOINTS[match.lastindex - 1].vendor if match and match.lastindex else None


@functools.cache
def _pattern() -> re.Pattern[str]:
    """One group for each row. The whole URL is matched, so no parser can read its host differently."""
    rows = (rf"((?i:{_any(row.hosts)})(?::\d+)?(?:{_any(row.paths)})/?)" for row in ENDPOINTS)
    return re.compile(rf"https?://(?:{'|'.join(rows)})(?:[?#]|\Z)", re.ASCII)


def _any(patterns: tuple[str, ...]) -> str:
    return "|".join(re.escape(each.removesuffix("/")).replace(r"\*", r"[\w-]+") for each in patterns)
