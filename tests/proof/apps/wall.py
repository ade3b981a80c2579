"""Stands in front of an application, to make it a site that binds its sessions and shows robot tests."""

import contextlib
import http.client
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROBOT_TEST = b'<meta http-equiv="refresh" content="7"><p>One moment. We are checking your browser.'
_OF_ONE_HOP = ("connection", "content-length", "transfer-encoding")


class Wall(ThreadingHTTPServer):
    """A session that comes with a second User-Agent is in `ended` for good."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port, application):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.upstream_port, self.application = self.server_address[1], port, application
        self.tests_robots = False
        self.user_agents, self.ended = {}, set()  # by session
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def bind(self, cookies, user_agent):
        """Returns whether the sessions among `cookies` are still good."""
        sessions = set(re.findall(rf'\b{self.application.session_cookie}\w*=([^;"\s]+)', cookies))
        self.ended.update(
            each for each in sessions if self.user_agents.setdefault(each, user_agent) != user_agent
        )
        return self.ended.isdisjoint(sessions)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # browsers get killed here
            super().handle()

    def serve(self):
        wall, user_agent = self.server, self.headers["User-Agent"]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not wall.bind(self.headers.get("Cookie", ""), user_agent):
            del self.headers["Cookie"]
        guarded = (wall.application.private_page, wall.application.login_page)
        if wall.tests_robots and self.command == "GET" and self.path.partition("?")[0] in guarded:
            headers = [("Content-Type", "text/html"), ("x-amzn-waf-action", "challenge")]
            return self.answer(202, headers, ROBOT_TEST)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", wall.upstream_port)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            for cookie in response.headers.get_all("Set-Cookie", ()):
                wall.bind(cookie, user_agent)
            return self.answer(response.status, response.getheaders(), response.read())

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in _OF_ONE_HOP:
                self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
