"""Relays on loopback that make a served mock pass for a real card, for tests of the guards against writing to one."""

import socket
import struct
import threading


class Relay:
    """Passes clients of `device` on to a served mock, one at a time, until the `with` block ends."""

    def __init__(self, address):
        self.bytes_to_card = 0
        self._server = ("127.0.0.1", int(address.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.device = f"remote:127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        # Unlike closing, this wakes a thread that waits in accept().
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(60)
        self._listener.close()

    def _greet(self, client):
        """Answers what the server is not to see."""

    def _edit(self, reply):
        return reply

    def _accept(self):
        while True:
            try:
                client = self._listener.accept()[0]
            except OSError:
                return
            with client, socket.create_connection(self._server) as card:
                self._relay(client, card)

    def _relay(self, client, card):
        for end in (client, card):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._greet(client)
        replies = threading.Thread(target=self._pass_replies, args=(card, client), daemon=True)
        replies.start()
        while request := client.recv(1 << 16):
            self.bytes_to_card += len(request)
            card.sendall(request)
        card.shutdown(socket.SHUT_WR)
        replies.join()

    def _pass_replies(self, card, client):
        while reply := card.recv(1 << 16):
            client.sendall(self._edit(reply))


class NamelessCard(Relay):
    """The server is baregpu's, but it names no mock."""

    def _edit(self, reply):
        return reply.replace(b"chip=", b"mask=")


class ForeignServer(Relay):
    """The first exchange is a ping, whose reply is what would give baregpu's server away."""

    def _greet(self, client):
        client.recv(struct.calcsize("<BIIQQQ"), socket.MSG_WAITALL)
        client.sendall(struct.pack("<BQQ", 0, 0, 0))
