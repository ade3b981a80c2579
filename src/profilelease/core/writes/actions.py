"""Which of a worker's CDP commands could make a page write, or change a write that has been judged."""

from collections.abc import Callable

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
ANSWERS_DIALOG = "Page.handleJavaScriptDialog"
SCRIPTS = frozenset({"Runtime.callFunctionOn", "Runtime.evaluate"})
_TYPING = frozenset({"Input.dispatchKeyEvent", "Input.imeSetComposition", "Input.insertText"})
# Playwright's own HTTP client asks for these on each call, and then sends the request itself.
COOKIE_READS = frozenset({"Network.getAllCookies", "Storage.getCookies"})

_CHANGES = frozenset({"url", "method", "postData", "headers"})
_CARRY_UNSEEN_CALLS = ("Target.sendMessageToTarget", "Target.exposeDevToolsProtocol")


def is_action(method: str) -> bool:
    """A command that is not known to be passive could make a page write."""
    return method not in _PASSIVE


def is_typing(method: str, params: bytes) -> bool:
    """Enter is no typing, but submits it."""
    return method in _TYPING and not (method == "Input.dispatchKeyEvent" and b'"Enter"' in params)


def is_input(method: str) -> bool:
    return method.startswith("Input.")


def turns_to_tab(method: str) -> bool:
    return is_input(method) or method in NAVIGATIONS or method == "Page.bringToFront"


def could_rewrite(method: str, params: Callable[[], object], *, on_browser: bool) -> bool:
    """A page's own interception comes before the recorder. The browser's sessions come in no defined order."""
    if method == "Fetch.continueRequest" and on_browser:
        given = params()
        return isinstance(given, dict) and not _CHANGES.isdisjoint(given)
    return method in _CARRY_UNSEEN_CALLS
