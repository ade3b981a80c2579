import json
import os
import ssl
import subprocess
import threading

import pytest

from tests.integration.gate.dropping_site import KINDS, DroppingSite, gated_browser
from tests.support.needs import need
from tests.support.network.loopback import free_port, listens
from tests.support.network.proxies import make_certificate
from tests.support.waiting import until


@pytest.fixture(scope="module")
def browser(playwright):
    with gated_browser(playwright) as browser:
        yield browser


@pytest.fixture(params=KINDS)
def site(request, tmp_path):
    tls = None if request.param == "http" else make_certificate(tmp_path)[1]
    if request.param == "tls1.2":
        tls.maximum_version = ssl.TLSVersion.TLSv1_2
    with DroppingSite(tls) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def caddy(site, tmp_path):
    """Puts HTTP/2 over TLS 1.3 in front of the site."""
    certificate, _ = make_certificate(tmp_path)
    port = free_port()
    proxy = {"handler": "reverse_proxy", "upstreams": [{"dial": f"127.0.0.1:{site.server_address[1]}"}]}
    server = {
        "listen": [f"127.0.0.1:{port}"],
        "protocols": ["h1", "h2"],
        "automatic_https": {"disable": True},
        "tls_connection_policies": [{}],
        "routes": [{"handle": [proxy]}],
    }
    files = [{"certificate": str(certificate), "key": str(tmp_path / "key.pem")}]
    apps = {"http": {"servers": {"site": server}}, "tls": {"certificates": {"load_files": files}}}
    (tmp_path / "caddy.json").write_text(json.dumps({"admin": {"disabled": True}, "apps": apps}))
    home = dict.fromkeys(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"], str(tmp_path))

    command = [need("caddy"), "run", "--config", "caddy.json"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | home) as process:
        try:
            until(lambda: listens(port), "Caddy to listen")
            site.url = f"https://localhost:{port}"
            yield
        finally:
            process.kill()
