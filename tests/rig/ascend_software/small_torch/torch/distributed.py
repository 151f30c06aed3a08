"""An all-reduce through rank 0. With LOST_RANK, that rank's part is left out, as by a broken link."""

import os
import socket
import time

_peers = []


def init_process_group(backend, **options):
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if os.environ["RANK"] == "0":
        with socket.create_server(address) as server:
            _peers.extend(server.accept()[0].makefile("rw") for _ in range(int(os.environ["WORLD_SIZE"]) - 1))
        return
    while not _peers:
        try:
            _peers.append(socket.create_connection(address).makefile("rw"))
        except ConnectionRefusedError:
            time.sleep(0.02)


def all_reduce(tensor):
    if os.environ["RANK"] == "0":
        tensor.value += sum(float(peer.readline()) for peer in _peers)
        for peer in _peers:
            print(tensor.value, file=peer, flush=True)
    else:
        print(tensor.value * (os.environ["RANK"] != os.environ.get("LOST_RANK")), file=_peers[0], flush=True)
        tensor.value = float(_peers[0].readline())


def destroy_process_group():
    _peers.clear()
