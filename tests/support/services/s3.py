"""A real S3 server, SeaweedFS, on loopback."""

import atexit
import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from obstore.store import S3Store

from tests.support.needs import need
from tests.support.waiting import until

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
# Not an administrator, for whom SeaweedFS would make a missing bucket on the first write.
IDENTITY = {
    "name": "worker",
    "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
    "actions": ["Read", "Write", "List"],
}
PARTS = ("master", "volume", "filer", "s3")
PORTS = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]


class S3:
    """`with S3() as s3:` gives `url`, `port`, `process`, and `environment` with the AWS_* variables."""

    url = "s3://snapshots/fleet"

    def __enter__(self):
        self._weed = need("weed")
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="s3-")))
            (self._folder / "s3.json").write_text(json.dumps({"identities": [IDENTITY]}))
            self._ports = dict(zip(PORTS, _free_ports(len(PORTS)), strict=True))
            self.port = self._ports["s3.port"]
            self.environment = {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
                "AWS_ACCESS_KEY_ID": ACCESS_KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            }
            stack.callback(self._remove_sockets)
            self.process = self._launch()
            stack.callback(self.process.wait)
            stack.callback(self.process.kill)
            until(self._ready, "SeaweedFS to make the bucket")
            self._warm_up()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _launch(self):
        flags = {
            **self._ports,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": self._folder,
            "filer.localSocket": self._folder / "filer.sock",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "s3.config": self._folder / "s3.json",
            "s3.localSocket": self._folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [self._weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        with open(self._folder / "log", "wb") as log:
            return subprocess.Popen(
                [need("setpriv"), "--pdeathsig=KILL", *command],
                cwd=self._folder,
                env={"HOME": str(self._folder)},
                stdout=log,
                stderr=log,
            )

    def _remove_sockets(self):
        """No flag moves these out of /tmp."""
        for part in PARTS:
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(
                missing_ok=True
            )

    def _ready(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()[-2000:]
        bucket = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/snapshots/"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            socket.create_connection(("127.0.0.1", self.port), timeout=5).close()
            opener.open(urllib.request.Request(bucket + "made", b"x", method="PUT"), timeout=20).close()
        except OSError:
            return False
        return True

    def _warm_up(self):
        """A new server holds its first S3 write for about 15 s. Spend them here, and not in a test."""
        S3Store(
            "snapshots",
            endpoint=self.environment["AWS_ENDPOINT_URL"],
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True, "timeout": "90s"},
        ).put("ready", b"x")


@functools.cache
def shared_s3():
    """One server for this process's tests, since it is slow to start. Give each test a prefix of its own."""
    server = S3().__enter__()
    atexit.register(server.__exit__)
    return server


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]
