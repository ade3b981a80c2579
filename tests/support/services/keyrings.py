"""A D-Bus session of the test's own, with a stand-in for the keyring that holds no secret."""

import contextlib
import subprocess
import threading

from jeepney import HeaderFields, MessageType, message_bus, new_method_return
from jeepney.io.blocking import open_dbus_connection

from tests.support.needs import need

# No folders of services, so that it starts none of the machine's.
_CONFIG = """<busconfig><type>session</type><listen>unix:tmpdir=/tmp</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


class Desktop:
    def __init__(self, folder):
        (folder / "bus.conf").write_text(_CONFIG)
        command = [need("dbus-daemon"), f"--config-file={folder / 'bus.conf'}", "--print-address"]
        self.bus = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.bus.stdout.readline().strip()
        self.locked = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.bus.kill()
        self.bus.communicate()

    def start_keyring(self, name="org.freedesktop.secrets"):
        connection = open_dbus_connection(self.address, auth_timeout=60)
        connection.send_and_get_reply(message_bus.RequestName(name), timeout=60)
        threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with connection, contextlib.suppress(OSError):  # until the bus ends
            while call := connection.receive():
                if call.header.message_type is MessageType.method_call:
                    asks_if_locked = call.header.fields[HeaderFields.member] == "Get"
                    body = ("v", (("b", self.locked),)) if asks_if_locked else ()
                    connection.send(new_method_return(call, *body))
