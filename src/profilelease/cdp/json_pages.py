"""The entries of the /json pages on Chromium's debugging port, made from CDP's answers."""

from typing import Any


def version(answer: dict[str, Any], cdp_url: str) -> dict[str, str]:
    return {
        "Browser": answer["product"],
        "Protocol-Version": answer["protocolVersion"],
        "User-Agent": answer["userAgent"],
        "V8-Version": answer["jsVersion"],
        "WebKit-Version": f"537.36 ({answer['revision']})",
        "webSocketDebuggerUrl": cdp_url,
    }


def target(info: dict[str, Any]) -> dict[str, str]:
    return {
        "id": info["targetId"],
        "type": info["type"],
        "title": info["title"],
        "url": info["url"],
        "description": "",
    }
