"""Clicking the close button of every window, on an X server with no window manager."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_long, c_uint, c_ulong, c_void_p

CLIENT_MESSAGE = 33


class ClientMessage(ctypes.Structure):
    _fields_ = [
        ("type", c_int),
        ("serial", c_ulong),
        ("send_event", c_int),
        ("display", c_void_p),
        ("window", c_ulong),
        ("message_type", c_ulong),
        ("format", c_int),
        ("data", c_long * 17),  # padded to the size of any event
    ]


def close_windows(display):
    x = ctypes.CDLL("libX11.so.6")
    x.XOpenDisplay.restype = c_void_p
    server = c_void_p(x.XOpenDisplay(c_char_p(display.encode())))
    assert server, f"cannot open {display}"
    protocols, delete = (x.XInternAtom(server, name, 0) for name in (b"WM_PROTOCOLS", b"WM_DELETE_WINDOW"))
    x.XGrabServer(server)  # so that no window vanishes meanwhile
    windows, count, ignored = POINTER(c_ulong)(), c_uint(), byref(c_ulong())
    x.XQueryTree(
        server, c_ulong(x.XDefaultRootWindow(server)), ignored, ignored, byref(windows), byref(count)
    )
    for window in windows[: count.value]:
        event = ClientMessage(type=CLIENT_MESSAGE, window=window, message_type=protocols, format=32)
        event.data[0] = delete
        x.XSendEvent(server, c_ulong(window), 0, c_long(0), byref(event))
    x.XCloseDisplay(server)
