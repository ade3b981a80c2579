"""What someone who is trusted with an account, but not with the server, may reach, and which CDP calls they may make.

A call that is not listed here is refused.
"""

import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import clip

# Guards listen at the first address and answer only callers from it. An outsider's browser calls from the second.
GUARDS_ADDRESS, OUTSIDERS_ADDRESS = "127.0.0.1", "127.0.0.2"

_UNICAST_V6 = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Not every Python knows that these are no sites: protocol assignments, Azure's host, Teredo and its kin, and 6to4.
_NO_SITES = tuple(map(ip_network, ("192.0.0.0/24", "168.63.129.16/32", "2001::/23", "2002::/16")))
# A new tab has no URL yet, and a page that failed to load has Chromium's own.
_WEB_PAGE = re.compile(
    r"(blob:)?https?://.*|blob:null/.*|data:.*|about:(blank|srcdoc)([?#].*)?|chrome-error://chromewebdata/|",
    re.DOTALL | re.IGNORECASE | re.ASCII,
)


Params = dict[str, Any]

# Each method is named, so that one which a later Chromium adds is refused until someone has read it.
_BY_DOMAIN = {
    "Accessibility": """disable enable getAXNodeAndAncestors getChildAXNodes getFullAXTree getPartialAXTree
        getRootAXNode queryAXTree""",
    "Animation": "disable enable getPlaybackRate setPlaybackRate",
    "Audits": "disable enable",
    "Autofill": "disable enable setAddresses trigger",
    "Browser": """cancelDownload close getVersion getWindowBounds getWindowForTarget grantPermissions
        resetPermissions setContentsSize setDownloadBehavior setPermission setWindowBounds""",
    "CSS": """disable enable getComputedStyleForNode getInlineStylesForNode getMatchedStylesForNode
        getStyleSheetText startRuleUsageTracking stopRuleUsageTracking takeCoverageDelta""",
    "CacheStorage": "deleteCache deleteEntry requestCacheNames requestCachedResponse requestEntries",
    "DOM": """describeNode disable discardSearchResults enable focus getAttributes getBoxModel getContentQuads
        getDocument getFileInfo getFlattenedDocument getFrameOwner getNodeForLocation getOuterHTML
        getSearchResults performSearch pushNodesByBackendIdsToFrontend querySelector querySelectorAll
        removeAttribute removeNode requestChildNodes requestNode resolveNode scrollIntoViewIfNeeded
        setAttributeValue setFileInputFiles setNodeValue setOuterHTML""",
    "DOMSnapshot": "captureSnapshot disable enable",
    "DOMStorage": "clear disable enable getDOMStorageItems removeDOMStorageItem setDOMStorageItem",
    "Debugger": "disable enable getScriptSource resume setSkipAllPauses",
    "Emulation": """clearDeviceMetricsOverride clearGeolocationOverride clearIdleOverride setAutoDarkModeOverride
        setCPUThrottlingRate setDefaultBackgroundColorOverride setDeviceMetricsOverride
        setEmitTouchEventsForMouse setEmulatedMedia setEmulatedVisionDeficiency setFocusEmulationEnabled
        setGeolocationOverride setIdleOverride setLocaleOverride setPageScaleFactor setSafeAreaInsetsOverride
        setScriptExecutionDisabled setScrollbarsHidden setTimezoneOverride setTouchEmulationEnabled
        setUserAgentOverride""",
    "FedCm": "clickDialogButton disable dismissDialog enable resetCooldown selectAccount",
    "Fetch": """continueRequest continueResponse continueWithAuth disable enable failRequest fulfillRequest
        getResponseBody takeResponseBodyAsStream""",
    "HeapProfiler": "collectGarbage",
    "IO": "close read",
    "IndexedDB": """clearObjectStore deleteDatabase deleteObjectStoreEntries disable enable getMetadata
        requestData requestDatabase requestDatabaseNames""",
    "Input": """cancelDragging dispatchDragEvent dispatchKeyEvent dispatchMouseEvent dispatchTouchEvent
        imeSetComposition insertText setInterceptDrags synthesizePinchGesture synthesizeScrollGesture
        synthesizeTapGesture""",
    "Inspector": "disable enable",
    "Log": "clear disable enable",
    "Network": """canEmulateNetworkConditions clearBrowserCache clearBrowserCookies deleteCookies disable
        emulateNetworkConditions emulateNetworkConditionsByRule enable getAllCookies getCookies
        getRequestPostData getResponseBody loadNetworkResource overrideNetworkState setBlockedURLs
        setBypassServiceWorker setCacheDisabled setCookie setCookies setExtraHTTPHeaders setUserAgentOverride""",
    "Page": """addScriptToEvaluateOnNewDocument bringToFront captureScreenshot captureSnapshot close
        createIsolatedWorld disable enable getFrameTree getLayoutMetrics getNavigationHistory
        getResourceContent getResourceTree handleJavaScriptDialog navigate navigateToHistoryEntry printToPDF
        reload removeScriptToEvaluateOnNewDocument resetNavigationHistory screencastFrameAck setBypassCSP
        setDocumentContent setDownloadBehavior setFontFamilies setGeolocationOverride
        setInterceptFileChooserDialog setLifecycleEventsEnabled setPrerenderingAllowed setWebLifecycleState
        startScreencast stopLoading stopScreencast""",
    "Performance": "disable enable getMetrics",
    "Profiler": "disable enable startPreciseCoverage stopPreciseCoverage takePreciseCoverage",
    "Runtime": """addBinding awaitPromise callFunctionOn disable discardConsoleEntries enable evaluate
        getExceptionDetails getHeapUsage getProperties queryObjects releaseObject releaseObjectGroup
        removeBinding runIfWaitingForDebugger terminateExecution""",
    "Security": "disable enable setIgnoreCertificateErrors",
    "Storage": "clearCookies clearDataForOrigin getCookies getStorageKey getStorageKeyForFrame setCookies",
    "Target": """activateTarget attachToBrowserTarget attachToTarget closeTarget createBrowserContext createTarget
        detachFromTarget disposeBrowserContext getBrowserContexts getTargetInfo getTargets setAutoAttach
        setDiscoverTargets""",
    "WebAuthn": """addCredential addVirtualAuthenticator clearCredentials disable enable getCredential
        getCredentials removeCredential removeVirtualAuthenticator setAutomaticPresenceSimulation
        setUserVerified""",
    "WebMCP": "disable enable invokeTool",
}
ALLOWED = frozenset(f"{domain}.{name}" for domain, names in _BY_DOMAIN.items() for name in names.split())

# As `grantPermissions` and `setPermission` spell them. The others lead to the server's devices, screen or fonts.
_PERMISSIONS = """backgroundSync background-sync clipboardReadWrite clipboard-read clipboardSanitizedWrite
    clipboard-write durableStorage persistent-storage geolocation idleDetection idle-detection notifications
    paymentHandler payment-handler push storageAccess storage-access topLevelStorageAccess
    top-level-storage-access"""


def is_public(address: str) -> bool:
    """Is this IP address one of the internet's, and not loopback, private, link-local or reserved?"""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        if ip.ipv4_mapped or ip in _NAT64:  # the packets end at the IPv4 address in its last bits
            ip = IPv4Address(ip.packed[-4:])
        elif ip not in _UNICAST_V6:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _NO_SITES)


def leads_to_guards(address: str) -> bool:
    """Does a connection to this IP address arrive at `GUARDS_ADDRESS`?"""
    ip = ip_address(address)
    return str(getattr(ip, "ipv4_mapped", None) or ip) in (GUARDS_ADDRESS, "0.0.0.0")


def is_web_page(url: str) -> bool:
    """`url` is that of a tab, frame or worker. The browser's own pages and `file:` would show the server."""
    return bool(_WEB_PAGE.fullmatch(url))


def check_method(method: str, *, on_browser: bool) -> None:
    """`on_browser`: is the call for the browser as a whole, and not for one tab, frame or worker?"""
    if method not in ALLOWED:
        raise InvalidInput(
            f"A remote lease may not call {clip(method)}. Run the worker on the server if it needs that."
        )
    if on_browser and method.startswith("Fetch."):  # it could rewrite what extensions load
        raise InvalidInput(f"A remote lease may call {method} only on a page's session.")


def _opens_a_web_page(params: Params) -> Params:
    url = params.get("url", "")
    if not isinstance(url, str) or not is_web_page(url):
        raise InvalidInput("A remote lease opens only http:, https:, data: and blob: URLs, and about:blank.")
    return params


def _is_flat(params: Params) -> Params:
    """Any other session carries its calls inside a string, where the list would not see them."""
    if params.get("flatten") is not True and params.get("autoAttach") is not False:
        raise InvalidInput("A remote lease has only flat sessions. Pass flatten: true.")
    return params | {"flatten": True}


def _plain_context(params: Params) -> Params:
    """Its proxy is left to the relay, which keeps every lease's contexts behind the gate."""
    return {name: params[name] for name in ("disposeOnDetach", "proxyServer") if name in params}


def _key_for_the_page(params: Params) -> Params:
    """With a native code, a key that the page ignores goes on to the browser's shortcuts, such as Ctrl+O."""
    return {name: value for name, value in params.items() if name != "nativeVirtualKeyCode"}


def _grants(params: Params) -> Params:
    names = params.get("permissions")
    for name in names if isinstance(names, list) else [names]:
        _check_permission(name)
    return params


def _sets_permission(params: Params) -> Params:
    if params.get("setting") not in ("denied", "prompt"):
        permission = params.get("permission")
        _check_permission(permission.get("name") if isinstance(permission, dict) else None)
    return params


def _check_permission(name: object) -> None:
    if name not in _PERMISSIONS.split():
        raise InvalidInput(f"A remote lease may not grant the permission {clip(repr(name))}. Leave it out.")


# Each returns the parameters to send, or raises. The relay deals with the calls that name files.
RULES: dict[str, Callable[[Params], Params]] = {
    "Browser.grantPermissions": _grants,
    "Browser.setPermission": _sets_permission,
    "Fetch.continueRequest": _opens_a_web_page,
    "Input.dispatchKeyEvent": _key_for_the_page,
    "Network.loadNetworkResource": _opens_a_web_page,
    "Page.navigate": _opens_a_web_page,
    "Target.attachToTarget": _is_flat,
    "Target.createBrowserContext": _plain_context,
    "Target.createTarget": _opens_a_web_page,
    "Target.setAutoAttach": _is_flat,
}
