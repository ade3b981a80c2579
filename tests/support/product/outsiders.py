"""A lease on the terms that a server gives to a worker's token, with no server in between."""

import contextlib

from profilelease.client.local import LocalTransport
from profilelease.protocol.options import LeaseOptions


@contextlib.contextmanager
def outsiders_lease(name="shop-1", **options):
    transport = LocalTransport(LeaseOptions(name, **options), outsider=True)
    lease = transport.begin()
    try:
        yield lease
    finally:
        transport.end()
