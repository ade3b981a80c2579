"""Durable locks on etcd, Redis and bare PostgreSQL, each a real server on loopback, through its native protocol."""

import contextlib
import subprocess

import grpc
import psycopg
import redis

from tests.support.needs import need
from tests.support.network.loopback import free_port
from tests.support.waiting import until


@contextlib.contextmanager
def _serving(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield
        finally:
            server.kill()


def _message(**fields):
    """Protocol Buffers for short bytes and small numbers, which is all that three calls need."""
    return b"".join(
        bytes([int(name[1:]) << 3, value])
        if isinstance(value, int)
        else bytes([int(name[1:]) << 3 | 2, len(value)]) + value
        for name, value in fields.items()
    )


@contextlib.contextmanager
def etcd_cycle(folder):
    """Grant a lease, take the key in a transaction if nobody has it, revoke the lease."""
    address = f"127.0.0.1:{free_port()}"
    urls = [f"--{flag}-client-urls=http://{address}" for flag in ("listen", "advertise")]
    peers = f"--listen-peer-urls=http://127.0.0.1:{free_port()}"
    with (
        _serving(need("etcd"), f"--data-dir={folder}/etcd", *urls, peers),
        grpc.insecure_channel(address) as channel,
    ):
        grpc.channel_ready_future(channel).result(timeout=60)
        grant, transact, revoke = (
            channel.unary_unary(f"/etcdserverpb.{call}")
            for call in ("Lease/LeaseGrant", "KV/Txn", "Lease/LeaseRevoke")
        )
        absent = _message(f2=1, f3=b"lock", f5=0)  # its creation revision is 0
        take = _message(f1=absent, f2=_message(f2=_message(f1=b"lock", f2=b"owner", f3=7)))

        def cycle():
            grant(_message(f1=30, f2=7))
            reply = transact(take)
            assert reply[2 + reply[1] :].startswith(_message(f2=1)), "the transaction did not succeed"
            revoke(_message(f1=7))

        yield cycle


@contextlib.contextmanager
def bare_postgres_cycle(url):
    """The least that two reads and two commits cost: prepared, one integer each, with no rule and no trail."""
    with psycopg.connect(url, autocommit=True, prepare_threshold=0) as connection:
        connection.execute("CREATE TABLE locks (name TEXT PRIMARY KEY, version BIGINT)")
        connection.execute("INSERT INTO locks VALUES ('lock', 0)")

        def cycle():
            for _ in range(2):
                version = connection.execute("SELECT version FROM locks WHERE name = 'lock'").fetchone()
                connection.execute("UPDATE locks SET version = %s + 1 WHERE name = 'lock'", version)

        yield cycle


@contextlib.contextmanager
def redis_cycle(folder):
    """redis-py's own lock, with every write synced. It keeps no trail."""
    port = free_port()
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--dir", folder]
    with _serving(need("redis-server"), "--bind", "127.0.0.1", "--port", str(port), *durable):
        client = redis.Redis("127.0.0.1", port)

        def answers():
            with contextlib.suppress(redis.RedisError):
                return client.ping()

        until(answers)
        lock = client.lock("lock", timeout=30)

        def cycle():
            assert lock.acquire(blocking=False)
            lock.release()

        yield cycle
