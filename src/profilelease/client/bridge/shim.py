"""Stands in for the browser of a remote lease: it joins a launcher's two pipes to the bridge.

The launcher's flags are dropped, because a worker has no say in how the server starts a browser. One
whose loss would change where traffic goes, or what runs on which account, refuses the launch.
Run with `-I -S`. It imports next to nothing, because a launch waits for it.
"""

import _socket
import _thread
import os
import sys

_CHUNK_BYTES = 1 << 20


def _pass_calls(bridge: _socket.socket) -> None:
    try:
        while data := os.read(3, _CHUNK_BYTES):
            bridge.sendall(data)
        bridge.shutdown(_socket.SHUT_WR)
    except OSError:
        return  # the other direction ends too


def _check_flags() -> None:
    sys.path.append(__file__.rsplit(os.sep, 4)[0])  # without `site`, the package is not on the path
    from profilelease.core.launch_flags import read_switches, refuse_for_a_server
    from profilelease.protocol.errors import BrowserUnavailable

    try:
        refuse_for_a_server(read_switches(sys.argv[1:]))
    except BrowserUnavailable as error:
        sys.exit(f"BrowserUnavailable: {error}")


def main() -> None:
    if not any(argument.startswith("--remote-debugging-pipe") for argument in sys.argv):
        sys.exit("This lease's browser runs on a server. Connect to its cdp_url.")
    _check_flags()
    port, secret = os.environ["PROFILELEASE_SHIM"].split("/")
    bridge = _socket.socket()
    try:
        bridge.connect(("127.0.0.1", int(port)))
        bridge.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        bridge.sendall(secret.encode())
        _thread.start_new_thread(_pass_calls, (bridge,))
        with open(4, "wb") as replies:
            while data := bridge.recv(_CHUNK_BYTES):
                replies.write(data)
                replies.flush()
    except OSError as error:
        print(f"The lease's browser is closed or out of reach: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
