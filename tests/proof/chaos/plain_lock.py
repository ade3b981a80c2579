"""The control's worker: it counts under a lock with an owner, an expiry and a heartbeat, and no fence."""

import os
import sqlite3
import sys
import threading
import time
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

TTL_S = 2
COUNTING_S = 1


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        return connection.execute(statement, values).rowcount


def count(lock, shop, who):
    def keep_alive():
        while True:
            sql(lock, "UPDATE lock SET expires = ? WHERE owner = ?", time.monotonic() + TTL_S, who)
            time.sleep(TTL_S / 3)

    client, parent = build_opener(ProxyHandler({})), os.getppid()
    client.addheaders = [("User-Agent", f"who/{who}")]
    threading.Thread(target=keep_alive, daemon=True).start()
    while os.getppid() == parent:
        now = time.monotonic()
        if sql(lock, "UPDATE lock SET owner = ?, expires = ? WHERE expires < ?", who, now + TTL_S, now):
            value = int(client.open(f"{shop}/counter").read())
            time.sleep(COUNTING_S)
            client.open(f"{shop}/counter", b"value=%d" % (value + 1)).close()
            sql(lock, "UPDATE lock SET owner = '', expires = 0 WHERE owner = ?", who)
        time.sleep(0.1)


if __name__ == "__main__":
    count(*sys.argv[1:])
