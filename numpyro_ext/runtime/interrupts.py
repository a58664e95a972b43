"""Let Ctrl-C stop a compiled step at its next callback, and arrive as a `KeyboardInterrupt`.

While such a step runs, the main thread waits in XLA. If the callback is on that thread, Python
raises the interrupt inside it, and JAX turns it into an error that `except Exception` swallows. If
it is on another, Python does not handle the signal until the whole chain has ended.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from numpyro_ext.host_internals import caller_of_callback


class _Handler:
    """Stands in for Python's own. Each signal also writes its number to a socket, on any thread."""

    def __init__(self) -> None:
        self.runs, self._is_pending = 0, False
        self._reader, self._writer = socket.socketpair()
        for end in (self._reader, self._writer):
            end.setblocking(False)
        self._old_writer = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGINT, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.is_pending()
        caller = caller_of_callback(frame)
        # In a callback it stays pending, since C code may drop the exception and let the chain go on.
        self._is_pending = caller is not None
        if caller:
            self._interrupt_on_return_to(caller)
        raise KeyboardInterrupt

    def _interrupt_on_return_to(self, caller: FrameType) -> None:
        """No code of ours is on the stack there, so a profile function does it. Raising unsets it."""

        def watch(frame: FrameType, *_: Any) -> None:
            if frame is caller:
                self._is_pending = False
                raise KeyboardInterrupt from None

        sys.setprofile(watch)

    def is_pending(self) -> bool:
        with contextlib.suppress(OSError):  # no signal has come
            numbers = self._reader.recv(4096)
            self._is_pending |= signal.SIGINT in numbers
            os.write(self._old_writer, numbers)  # an event loop's, if there is one
        return self._is_pending

    def remove(self) -> None:
        if signal.getsignal(signal.SIGINT) is self:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if (newer := signal.set_wakeup_fd(self._old_writer)) != self._writer.fileno():
            signal.set_wakeup_fd(newer)
        self.is_pending()
        self._reader.close()
        self._writer.close()


def stop_if_interrupted() -> None:
    """For a callback. The main thread handles the signal once the step has failed."""
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, _Handler) and handler.is_pending():
        raise KeyboardInterrupt


@contextlib.contextmanager
def forwarding_interrupts() -> Iterator[None]:
    """Uses may overlap, and the last puts everything back. A user's own handler is left alone."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler and _is_main_thread():
        handler = _Handler()
    if not (isinstance(handler, _Handler) and _is_main_thread()):
        yield
        return
    handler.runs += 1
    try:
        yield
    finally:
        handler.runs -= 1
        if not handler.runs and _is_main_thread():
            handler.remove()


def forward_interrupts_while_alive(owner: object) -> None:
    stack = contextlib.ExitStack()
    stack.enter_context(forwarding_interrupts())
    weakref.finalize(owner, stack.close)


def _is_main_thread() -> bool:
    """Only it runs signal handlers, or may set them."""
    return threading.current_thread() is threading.main_thread()
