"""Serves an application on a thread of the test's own process."""

import logging
import socket
import threading
from contextlib import contextmanager

import uvicorn
from werkzeug.exceptions import NotFound
from werkzeug.middleware.http_proxy import ProxyMiddleware
from werkzeug.serving import make_server

from harness.processes import wait_until


@contextmanager
def wsgi(application, host="127.0.0.1", **options):
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server(host, 0, application, threaded=True, **options)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    yield f"http{'s' * bool(options)}://{host}:{server.port}"
    server.shutdown()
    thread.join()


@contextmanager
def asgi(application, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(
            uvicorn.Config(application, log_config=None, lifespan="off", **options)
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def stripping(prefix, address):
    """Return a proxy that passes requests under `prefix` to `address`, without the prefix."""
    target = {"target": f"{address}/", "remove_prefix": True}
    return ProxyMiddleware(NotFound(), {f"{prefix}/": target}, timeout=60)
