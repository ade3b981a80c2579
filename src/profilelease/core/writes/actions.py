"""Which of a worker's CDP commands could make a page write. One that is not listed here could."""

_PASSIVE = frozenset(
    {
        "Accessibility.getFullAXTree",
        "Browser.close",
        "Browser.getVersion",
        "Browser.getWindowForTarget",
        "DOM.describeNode",
        "DOM.getBoxModel",
        "DOM.getContentQuads",
        "DOM.getDocument",
        "DOM.getFrameOwner",
        "DOM.getOuterHTML",
        "DOMSnapshot.captureSnapshot",
        "IO.close",
        "IO.read",
        "Inspector.enable",
        "Log.enable",
        "Network.enable",
        "Network.getAllCookies",
        "Network.getCookies",
        "Network.getRequestPostData",
        "Network.getResponseBody",
        "Page.captureScreenshot",
        "Page.enable",
        "Page.getFrameTree",
        "Page.getLayoutMetrics",
        "Page.getNavigationHistory",
        "Page.screencastFrameAck",
        "Page.setLifecycleEventsEnabled",
        "Performance.getMetrics",
        "Runtime.enable",
        "Runtime.releaseObject",
        "Runtime.releaseObjectGroup",
        "Runtime.runIfWaitingForDebugger",
        "Storage.getCookies",
        "Target.attachToBrowserTarget",
        "Target.attachToTarget",
        "Target.detachFromTarget",
        "Target.getBrowserContexts",
        "Target.getTargetInfo",
        "Target.getTargets",
        "Target.setAutoAttach",
        "Target.setDiscoverTargets",
    }
)

NAVIGATIONS = frozenset({"Page.navigate", "Page.navigateToHistoryEntry", "Page.reload"})
_TYPING = frozenset({"Input.dispatchKeyEvent", "Input.imeSetComposition", "Input.insertText"})
# Playwright's own HTTP client asks for these on each call, and then sends the request itself.
COOKIE_READS = frozenset({"Network.getAllCookies", "Storage.getCookies"})


def is_action(method: str) -> bool:
    return method not in _PASSIVE


def is_typing(method: str, params: bytes) -> bool:
    """Enter is no typing, but submits it."""
    return method in _TYPING and not (method == "Input.dispatchKeyEvent" and b'"Enter"' in params)


def is_input(method: str) -> bool:
    return method.startswith("Input.")
