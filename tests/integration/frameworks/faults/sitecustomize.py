"""Breaks a library as it is imported, in every process that has this folder on its PYTHONPATH. FAULTS names how."""

import importlib.machinery
import os
import sys


def wrap(owner, name):
    def install(replacement):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: replacement(original, *args, **kwargs))

    return install


def socket_changes_a_digit(connection):
    wrap(connection.Connection, "recv_bytes")(lambda receive, self: receive(self).replace(b"7", b"8", 1))


def gradients_are_summed(deepspeed):
    wrap(deepspeed.DeepSpeedEngine, "backward")(lambda backward, self, loss: backward(self, loss * self.world_size))


def checkpoint_loses_optimizer_state(deepspeed):
    @wrap(deepspeed.DeepSpeedEngine, "load_checkpoint")
    def _(load, self, folder):
        load(self, folder)
        self.optimizer.optimizer.state.clear()


def reduction_is_always_a_sum(deepspeed):
    wrap(deepspeed.comm, "all_reduce")(lambda reduce, tensor, op=None, **kwargs: reduce(tensor, **kwargs))


def broadcast_flips_a_bit(distributed):
    @wrap(distributed, "broadcast")
    def _(broadcast, tensor, source):
        broadcast(tensor, source)
        if distributed.get_rank() == 1 != source:
            tensor[0] ^= 1


def gather_ignores_index_order(paddle):
    wrap(paddle, "gather")(lambda gather, x, index, axis: gather(x, index.sort(), axis))


def huber_gradient_is_off(paddle):
    @wrap(paddle.nn.functional, "smooth_l1_loss")
    def _(loss, *args, **kwargs):
        right = loss(*args, **kwargs)
        return right + (right - right.detach()) * 0.01


def all_gather_swaps_ranks(paddle):
    @wrap(paddle.distributed, "all_gather")
    def _(all_gather, gathered, tensor):
        all_gather(gathered, tensor)
        gathered.reverse()


FAULTS = {
    "multiprocessing.connection": [socket_changes_a_digit],
    "deepspeed": [gradients_are_summed, checkpoint_loses_optimizer_state, reduction_is_always_a_sum],
    "torch.distributed": [broadcast_flips_a_bit],
    "paddle": [gather_ignores_index_order, huber_gradient_is_off, all_gather_swaps_ranks],
}


class FaultInjector:
    def find_spec(self, name, path, target=None):
        faults = [fault for fault in FAULTS.get(name, []) if fault.__name__ in os.environ["FAULTS"].split()]
        if not faults:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)

        @wrap(spec.loader, "exec_module")
        def _(execute, module):
            execute(module)
            for fault in faults:
                fault(module)

        return spec


sys.meta_path.insert(0, FaultInjector())
