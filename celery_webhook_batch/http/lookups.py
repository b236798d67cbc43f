"""Looks up host names within a deadline.

`getaddrinfo` has no timeout, so each lookup runs on another thread while the caller waits.
"""

from __future__ import annotations

import ipaddress
import os
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, Queue

from .streams import remaining

NameResolver = Callable[[str], Sequence[str]]
#: A host name, and the queue in which its addresses or the lookup's error are put.
_Question = tuple[str, "Queue[Sequence[str] | Exception]"]

#: A thread ends when it has had no name to look up for this many seconds.
_IDLE_SECONDS = 5


def system_resolver(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class Lookups:
    """Runs each lookup on an idle thread or a new one, so that no lookup waits for another."""

    def __init__(self, resolver: NameResolver) -> None:
        self._resolver = resolver
        self._pid = os.getpid()
        #: The inbox of each idle thread. Whoever pops an inbox must put one question in it.
        self._idle: list[Queue[_Question]] = []

    def resolve(self, host: str, deadline: float) -> Sequence[str]:
        """Return the IP addresses of a host, or raise `socket.gaierror`."""
        with suppress(ValueError):
            return [str(ipaddress.ip_address(host))]
        timeout = remaining(deadline)
        answers: Queue[Sequence[str] | Exception] = Queue()
        self._free_inbox().put((host, answers))
        try:
            answer = answers.get(timeout=timeout)
        except Empty:
            raise socket.gaierror(socket.EAI_AGAIN, "timed out") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _free_inbox(self) -> Queue[_Question]:
        """Return the inbox of an idle thread, or else of a new one."""
        if self._pid != os.getpid():  # Threads do not survive a fork.
            self._idle, self._pid = [], os.getpid()
        with suppress(IndexError):
            return self._idle.pop()
        inbox: Queue[_Question] = Queue()
        name = "webhook-batch-dns"
        threading.Thread(target=self._serve, args=(inbox,), name=name, daemon=True).start()
        return inbox

    def _serve(self, inbox: Queue[_Question]) -> None:
        while True:
            try:
                host, answers = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                with suppress(ValueError):
                    self._idle.remove(inbox)
                    return
                continue  # A caller has just popped the inbox, so a question is on its way.
            answer: Sequence[str] | Exception
            try:
                answer = self._resolver(host)
            except Exception as error:
                answer = error
            self._idle.append(inbox)
            answers.put(answer)
