"""The calls to their own site that a live browser's pages wait for. An answer may bring the login's next cookie."""

from typing import NamedTuple

from profilelease.cdp.frames import Fields
from profilelease.core.sites import same_site
from profilelease.host.clock import uptime_s

FOLLOW = {"maxPostDataSize": 1, "maxTotalBufferSize": 1, "maxResourceBufferSize": 1}  # for Network.enable
PROMPT_S = 2.0  # a later call is the page's own idea, such as its next long poll
MAX_AGE_S = 30.0
MAX_CALLS = 100


class _Call(NamedTuple):
    tab: str
    url: str
    began_s: float


class OpenCalls:
    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}  # the oldest first
        self._prompted_s = 0.0

    @property
    def urls(self) -> list[str]:
        return [call.url for call in self._calls.values() if uptime_s() - call.began_s < MAX_AGE_S]

    def prompt(self) -> None:
        """The person has acted, or a page is loading."""
        self._prompted_s = uptime_s()

    def hear(self, tab: str, method: str, params: Fields) -> None:
        if method in ("Network.responseReceived", "Network.loadingFailed"):
            self._calls.pop(params["requestId"], None)
        elif method == "Network.requestWillBeSent" and params.get("type") in ("XHR", "Fetch"):
            url = params["request"]["url"]
            if uptime_s() - self._prompted_s < PROMPT_S and same_site(url, params["documentURL"]):
                self._calls[params["requestId"]] = _Call(tab, url, uptime_s())
            if len(self._calls) > MAX_CALLS:
                del self._calls[next(iter(self._calls))]

    def forget(self, tab: str) -> None:
        """Its page has gone, and the browser reports no end of what that had asked for."""
        self._calls = {key: call for key, call in self._calls.items() if call.tab != tab}
