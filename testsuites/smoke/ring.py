"""Collectives over a ring of sockets. Rank r listens on MASTER_PORT + r, inside the block that its lease owns."""

import json
import os
import threading
import time
from multiprocessing.connection import Client, Listener

CONNECT_SECONDS = 60


def connect(address):
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            return Client(address)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def split(values, parts):
    return [values[len(values) * part // parts : len(values) * (part + 1) // parts] for part in range(parts)]


def join(parts):
    return [value for part in parts for value in part]


class Ring:
    def __init__(self, rank, size):
        self.rank, self.size = rank, size
        host, first_port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        with Listener((host, first_port + rank)) as listener:
            self.right = connect((host, first_port + (rank + 1) % size))
            self.left = listener.accept()

    def send(self, value):
        self.right.send_bytes(json.dumps(value).encode())

    def receive(self):
        return json.loads(self.left.recv_bytes())

    def shift(self, value):
        # All ranks send at once, so a blocking send would deadlock once the socket buffers are full.
        sender = threading.Thread(target=self.send, args=(value,), daemon=True)
        sender.start()
        received = self.receive()
        sender.join()
        return received

    def broadcast(self, value, root):
        if self.rank != root:
            value = self.receive()
        if (self.rank + 1) % self.size != root:
            self.send(value)
        return value

    def all_gather(self, value):
        gathered = {self.rank: value}
        for step in range(1, self.size):
            value = gathered[(self.rank - step) % self.size] = self.shift(value)
        return [gathered[rank] for rank in range(self.size)]

    def all_reduce(self, values):
        """Sums by reduce-scatter, then all-gather."""
        chunks = split(values, self.size)
        partial = chunks[(self.rank - 1) % self.size]
        for step in range(2, self.size + 1):
            received = self.shift(partial)
            partial = [mine + received[i] for i, mine in enumerate(chunks[(self.rank - step) % self.size])]
        return join(self.all_gather(partial))

    def matmul(self, rows, columns):
        """Each rank holds some rows of A and some columns of B, and all end with A x B."""
        all_columns = join(self.all_gather(columns))
        product = [[sum(a * column[i] for i, a in enumerate(row)) for column in all_columns] for row in rows]
        return join(self.all_gather(product))
