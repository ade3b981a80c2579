"""Known telemetry: by the vendor's host and path together, and nothing that only looks like it."""

import pytest

from profilelease.core.writes.telemetry import ENDPOINTS, vendor_of

PAIRS = [
    (row.vendor, host.replace("*", "o1"), path.replace("*", "42"))
    for row in ENDPOINTS
    for host in row.hosts
    for path in row.paths
]


@pytest.mark.parametrize(
    ("url", "vendor"),
    [
        ("https://region1.google-analytics.com/g/collect?v=2&en=purchase", "Google Analytics"),
        ("https://o123.ingest.us.sentry.io/api/4500001/envelope/?sentry_version=7", "Sentry"),
        ("https://bam.nr-data.net/jserrors/1/NRJS-0a1b?a=1", "New Relic"),
        ("https://browser-intake-us5-datadoghq.com/api/v2/rum?ddsource=browser", "Datadog"),
        ("https://eu.i.posthog.com/i/v0/e/?ip=0", "PostHog"),
        ("https://content.hotjar.io/?site_id=1", "Hotjar"),
        ("https://notify.bugsnag.com", "Bugsnag"),
        ("http://API.Segment.io:443/v1/t", "Segment"),
        ("https://api.segment.io/v1/b", "Segment"),
        ("https://www.google.com/ccm/collect?dt=Checkout&en=page_view", "Google Ads"),
        ("https://www.facebook.com/tr/?id=1&ev=Purchase", "Meta Pixel"),
        ("https://dc.services.visualstudio.com/v2/track", "Azure Application Insights"),
    ],
)
def test_what_the_vendors_libraries_send_is_known(url, vendor):
    assert vendor_of(url) == vendor


@pytest.mark.parametrize(
    "url",
    [
        "https://sentry.io/api/0/organizations/acme/issues/",
        "https://api.rollbar.com/api/1/item/17",
        "https://api.rollbar.com/api/1/items",
        "https://us.i.posthog.com/api/projects/1/feature_flags/",
        "https://plausible.io/api/v1/sites",
        "https://analytics.google.com/analytics/app/data/v2/admin",
        "https://api.mixpanel.com/engage",
        "https://www.facebook.com/api/graphql/",
        "https://api.bugsnag.com/",
        "https://browser-intake-us9-datadoghq.com/api/v2/rum",
        "https://bam.nr-data.net/1/..",
        "https://bam.nr-data.net/1/%2e%2e",
        "https://api.stripe.com/v1/payment_intents",
        "https://api-iam.intercom.io/messenger/web/events",
        "https://plau\u017fible.io/api/event",  # a long s, which Unicode folds to an s
        "wss://plausible.io/api/event",
        "https://[",
        "",
    ],
)
def test_management_apis_and_other_vendors_are_not(url):
    assert vendor_of(url) is None


def test_every_row_matches_and_no_look_alike_of_it_does():
    for vendor, host, path in PAIRS:
        assert vendor_of(f"https://{host}{path}") == vendor
        for url in (
            f"https://shop.test{path}",
            f"https://{host}/orders",
            f"https://{host}.shop.test{path}",
            f"https://{host.replace('.', '-')}{path}",
            f"https://{host}@shop.test{path}",
            f"https://{host}:1@shop.test{path}",
            f"https://user@{host}{path}",
            f"https://shop.test\\{host}{path}",
            f"https://shop.test/{host}{path}",
            f"https://shop.test?.{host}{path}",
            f"https://shop.test/?to=https://{host}{path}",
            f"https://{host}{path}/../../admin",
            f"https://{host}{path}%2f..%2fadmin",
            f"https://{host}/admin/..{path}",
            f"https://{host}{path}\n",
        ):
            assert vendor_of(url) is None, url


def test_a_star_never_reaches_into_a_domain_that_someone_else_could_register():
    for host in (host for row in ENDPOINTS for host in row.hosts):
        domain = host.removeprefix("*.")
        assert "*" not in domain
        assert "." in domain
    assert vendor_of("https://notplausible.io/api/event") is None
    assert vendor_of("https://my-google-analytics.com/g/collect") is None
