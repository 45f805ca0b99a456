"""A TCP proxy on loopback that behaves as load balancers do: it drops idle connections, and can drop them all."""

import contextlib
import select
import socket
import socketserver
import threading


class Proxy(socketserver.ThreadingTCPServer):
    """New connections go to the port of `target`."""

    daemon_threads = True

    def __init__(self, target, idle_limit=None):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.idle_limit, self.clients = target, idle_limit, []
        self.muted = set()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, _):
        self.clients.append(request)
        with socket.create_connection(("127.0.0.1", self.target.port)) as upstream, contextlib.suppress(OSError):
            peer = {request: upstream, upstream: request}
            while ready := select.select(peer, [], [], self.idle_limit)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                if request not in self.muted:
                    peer[ready[0]].sendall(data)

    def mute(self):
        """The connections that are open stay open, and carry nothing."""
        self.muted.update(self.clients)

    def cut(self):
        for client in list(self.clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()
