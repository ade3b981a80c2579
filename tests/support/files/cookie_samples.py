"""Cookies as files have them, and what Chromium makes of each."""

import time

NOW = int(time.time())  # a real browser judges some of these
LATER = NOW + 3600
GOOD = {
    "name": "id",
    "value": "SECRET",
    "domain": "shop.example",
    "path": "/",
    "secure": False,
    "httpOnly": False,
}

NETSCAPE = f"""# Netscape HTTP Cookie File

.shop.example\tTRUE\t/\tTRUE\t{LATER}\twide\ta b=c
#HttpOnly_shop.example\tFALSE\t/account\tFALSE\t0\tlogin\t"é"
shop.example\tTRUE\t/\tFALSE\t\tempty\t
"""
FROM_NETSCAPE = [
    GOOD | {"name": "wide", "value": "a b=c", "domain": ".shop.example", "secure": True, "expires": LATER},
    GOOD | {"name": "login", "value": '"é"', "path": "/account", "httpOnly": True},
    GOOD | {"name": "empty", "value": "", "domain": ".shop.example"},
]

# What a file says, and what Chromium is to be given.
ACCEPTED = [
    ({"expires": -1}, {}),
    ({"expires": 0}, {}),
    ({"expiry": 0}, {}),
    ({"expirationDate": -11644473600}, {}),
    ({"expires": 1, "session": True}, {}),
    ({"expires": -1, "expirationDate": LATER}, {"expires": LATER}),
    ({"sameSite": "Default"}, {}),
    ({"priority": "High", "partitionKeyOpaque": False}, {"priority": "High"}),
    ({"expires": LATER + 0.5}, {"expires": LATER + 0.5}),
    ({"expires": str(LATER)}, {"expires": LATER}),
    ({"expires": 1e30}, {"expires": NOW + 400 * 86400}),
    ({"expiry": LATER}, {"expires": LATER}),
    ({"expirationDate": LATER + 0.5, "session": False, "storeId": "0", "id": 1}, {"expires": LATER + 0.5}),
    ({"hostOnly": False}, {"domain": ".shop.example"}),
    ({"hostOnly": True, "domain": ".shop.example"}, {}),
    ({"domain": "shop.example:8443"}, {}),
    ({"domain": "[::1]:8443"}, {"domain": "[::1]"}),
    ({"sameSite": "unspecified"}, {}),
    ({"sameSite": None, "partitionKey": None, "firstPartyDomain": ""}, {}),
    ({"sameSite": "no_restriction", "secure": True}, {"sameSite": "None", "secure": True}),
    ({"priority": "Medium", "sameParty": False, "sourceScheme": "Secure", "sourcePort": 443}, {}),
    *(
        (
            {"secure": True, "partitionKey": {site: "https://shop.example", "hasCrossSiteAncestor": False}},
            {
                "secure": True,
                "partitionKey": {"topLevelSite": "https://shop.example", "hasCrossSiteAncestor": False},
            },
        )
        for site in ("topLevelSite", "sourceOrigin")
    ),
    *(  # without the ancestor bit, as Puppeteer's page.cookies() and older extensions write a partition
        (
            {"secure": True, "domain": host, "partitionKey": key},
            {
                "secure": True,
                "domain": host,
                "partitionKey": {"topLevelSite": top, "hasCrossSiteAncestor": cross_site},
            },
        )
        for host, top, cross_site in (
            ("shop.example", "https://shop.example", False),
            (".pay.shop.co.uk", "https://shop.co.uk", False),
            ("bank.co.uk", "https://shop.co.uk", True),
        )
        for key in (top, {"topLevelSite": top}, {"sourceOrigin": top})
    ),
    ({"sameSite": "lax"}, {"sameSite": "Lax"}),
    ({"sameSite": "None"}, {}),
    ({"sameSite": "None", "secure": True}, {"sameSite": "None", "secure": True}),
    ({"domain": ".Bücher.Example"}, {"domain": ".xn--bcher-kva.example"}),
    ({"domain": ".127.0.0.1"}, {"domain": "127.0.0.1"}),
    ({"domain": ".localhost"}, {"domain": "localhost"}),
    ({"domain": "::1"}, {"domain": "[::1]"}),
    ({"name": ""}, {"name": ""}),
    ({"value": "x" * 4094}, {"value": "x" * 4094}),
    ({"name": "__Host-id", "secure": True}, {"name": "__Host-id", "secure": True}),
    (
        {"secure": True, "partitionKey": "https://top.example"},
        {
            "secure": True,
            "partitionKey": {"topLevelSite": "https://top.example", "hasCrossSiteAncestor": True},
        },
    ),
]
REFUSED_BY_CHROMIUM = [
    ({"value": "SECRET;"}, "its value has a semicolon"),
    ({"value": "SECRET\n"}, "its value has a semicolon"),
    ({"value": " SECRET"}, "its value has a semicolon"),
    ({"name": "a=SECRET"}, 'its name has "="'),
    ({"name": "", "value": "a=SECRET"}, 'its name has "="'),
    ({"name": "", "value": ""}, "neither name nor value"),
    ({"value": "é" * 2048}, "over 4096 bytes"),
    ({"path": "SECRET"}, "its path does not start"),
    ({"path": "/" * 1025}, "over 1024 bytes"),
    ({"domain": ""}, "its host"),
    ({"domain": "a.999"}, "its host"),
    ({"name": "__Secure-id"}, "must be Secure"),
    ({"name": "__Http-id", "secure": True}, "must be HttpOnly"),
    ({"name": "__Host-id", "secure": True, "domain": ".shop.example"}, "for one host"),
    ({"name": "__Host-id", "secure": True, "path": "/a"}, "for one host"),
    ({"expires": NOW - 1}, "expired"),
    ({"value": ["SECRET"]}, "malformed"),
]
