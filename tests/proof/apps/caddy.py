"""HTTPS and HTTP/2 in front of an application, with a certificate that only our browsers trust."""

import contextlib
import os
from urllib.parse import urlsplit

from tests.proof.apps.processes import run, serving
from tests.support.network.loopback import listens

AUTHORITY = "caddy/pki/authorities/local/root.crt"
CADDYFILE = """{{
    admin off
    skip_install_trust
    local_certs
    auto_https disable_redirects
    default_bind 127.0.0.1
}}
{url} {{
    reverse_proxy 127.0.0.1:{port}
}}
"""


@contextlib.contextmanager
def running(folder, url, caddyfile, **settings):
    """Yields Caddy's process, once it has a certificate for `url`. Its files and its log are in `folder`."""
    homes = dict.fromkeys(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"], str(folder))
    command, environment = ["caddy", "run", "--config", caddyfile], os.environ | homes | settings

    def is_ready():
        return listens(urlsplit(url).port) and any(folder.glob("caddy/certificates/local/*/*.json"))

    with serving(command, folder / "caddy.log", is_ready, cwd=folder, env=environment) as process:
        yield process


@contextlib.contextmanager
def caddy(folder, url, port):
    """Serve `port` at `url`. A browser trusts it if its HOME is `folder`. Yields a way to stop it for a block."""

    @contextlib.contextmanager
    def stopped():
        server.close()
        yield
        server.enter_context(running(folder, url, caddyfile))

    (caddyfile := folder / "Caddyfile").write_text(CADDYFILE.format(url=url, port=port))
    with contextlib.ExitStack() as server:
        server.enter_context(running(folder, url, caddyfile))
        (trusted := folder / ".pki/nssdb").mkdir(parents=True)
        run("certutil", "-d", f"sql:{trusted}", "-N", "--empty-password")
        run("certutil", "-d", f"sql:{trusted}", "-A", "-t", "C,,", "-n", "caddy", "-i", folder / AUTHORITY)
        yield stopped
