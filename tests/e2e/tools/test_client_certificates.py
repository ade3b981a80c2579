"""Playwright's own way is refused, and the way that the refusal names works behind the gate."""

import contextlib
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import Error, sync_playwright

import profilelease
from tests.support.clients.tools import EXAMPLES, add
from tests.support.needs import need
from tests.support.network.proxies import http_proxy
from tests.support.product.commands import cli


def run(line, folder):
    program, *arguments = line.split()
    subprocess.run([need(program), *arguments], cwd=folder, check=True, capture_output=True, timeout=60)


@pytest.fixture
def folder(tmp_path):
    """With a key and a certificate for the site, and for its user ann."""
    for name in ("shop.test", "ann"):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        subject = f"-subj /CN={name} -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
        run(f"openssl req -x509 -days 2 {key} {subject} -out {name}.pem", tmp_path)
    return tmp_path


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Hello, {self.connection.getpeercert()['subject'][0][0][1]}".encode())


@contextlib.contextmanager
def site(folder):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ann.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(folder / "shop.test.pem", folder / "shop.test.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Greeter) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://shop.test:{server.server_port}"  # a name that only the pinned proxy knows
        finally:
            server.shutdown()


def test_playwright_s_option_is_refused_with_the_way_that_works(folder):
    add(browser="chromium-headless-shell")
    files = [{"origin": "https://shop.test", "certPath": folder / "ann.pem", "keyPath": folder / "ann.key"}]
    with profilelease.acquire("shop-1") as lease, sync_playwright() as playwright:
        with pytest.raises(Error, match=r"client_certificates.*tools.md#client-certificates"):
            playwright.chromium.launch_persistent_context(
                **lease.playwright_options, client_certificates=files
            )
        browser = playwright.chromium.connect_over_cdp(lease.cdp_url)
        with pytest.raises(Error, match=r"tools.md#client-certificates"):
            browser.new_context(client_certificates=files)


def test_a_certificate_in_the_browser_s_own_store_reaches_the_site(folder):
    (folder / ".pki/nssdb").mkdir(parents=True)
    run("openssl pkcs12 -export -in ann.pem -inkey ann.key -out ann.p12 -passout pass:word", folder)
    run("certutil -d sql:.pki/nssdb -N --empty-password", folder)
    run("pk12util -d sql:.pki/nssdb -i ann.p12 -W word", folder)
    run("certutil -d sql:.pki/nssdb -A -t P,, -n shop -i shop.test.pem", folder)
    with site(folder) as url, http_proxy() as proxy:
        add("shop-1", "--proxy", proxy.url)
        done = cli(
            "run", "shop-1", "--", sys.executable, EXAMPLES / "tools/client_certificate.py", url, folder
        )
    assert done.stdout == "Hello, ann\n"
