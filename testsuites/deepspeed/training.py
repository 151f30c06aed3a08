"""A small seeded model, trained by DeepSpeed on the ranks or by plain torch in one process."""

import os

import deepspeed
import torch

from common.torch_device import claim_device
from common.vendors import leased_vendor

BATCH = 8
OPTIMIZERS = {
    # Adam ignores the scale of a gradient, so only SGD shows a sum taken for a mean.
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9),
    "adam": lambda parameters: torch.optim.AdamW(parameters, lr=0.01),
}


def join_group():
    claim_device()
    # On the CPU this op would take minutes to compile, and only inference uses it.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(leased_vendor().collectives, auto_mpi_discovery=False)


def describe_rank():
    accelerator = deepspeed.get_accelerator()
    return {
        "available": accelerator.is_available(),
        "cards": accelerator.device_count(),
        "card": int(accelerator.current_device()),
        "tensors on": torch.ones(1, device=accelerator.current_device_name()).device.type,
        "collectives": str(torch.distributed.get_backend()),
    }


def new_model(seed):
    torch.manual_seed(seed)
    # Odd sizes, so that partitions need padding.
    return torch.nn.Sequential(torch.nn.Linear(13, 31), torch.nn.Tanh(), torch.nn.Linear(31, 5))


def batch(step):
    generator = torch.Generator().manual_seed(step)
    return torch.randn(BATCH, 13, generator=generator), torch.randn(BATCH, 5, generator=generator)


def flat(parameters):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in parameters]).numpy()


def reference_weights(steps):
    model = new_model(seed=0)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    for step in steps:
        inputs, targets = batch(step)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    return flat(model.parameters())


def new_engine(stage, optimizer, seed=0):
    model = new_model(seed)
    config = {
        "train_micro_batch_size_per_gpu": BATCH // int(os.environ["WORLD_SIZE"]),
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": 256,
            "allgather_bucket_size": 256,
            "stage3_param_persistence_threshold": 0,
        },
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=OPTIMIZERS[optimizer](model.parameters()), config=config)
    assert {parameter.device.type for parameter in engine.parameters()} == {leased_vendor().torch_device}
    return engine


def train(engine, steps):
    """Each rank sees its own part of every batch."""
    for step in steps:
        inputs, targets = (
            whole.chunk(engine.world_size)[engine.global_rank].to(engine.device) for whole in batch(step)
        )
        engine.backward(torch.nn.functional.mse_loss(engine(inputs), targets))
        engine.step()


def weights(engine):
    with deepspeed.zero.GatheredParameters(list(engine.parameters())):
        return flat(engine.parameters())


def train_from_scratch(stage, steps):
    engine = new_engine(stage, "sgd")
    train(engine, steps)
    momenta = sum(state["momentum_buffer"].numel() for state in engine.optimizer.optimizer.state.values())
    return weights(engine), momenta


def save_halfway(stage, folder):
    engine = new_engine(stage, "adam")
    train(engine, range(3))
    engine.save_checkpoint(folder)
    saved = weights(engine)
    train(engine, range(3, 6))
    return saved, weights(engine)


def resume(stage, folder):
    engine = new_engine(stage, "adam", seed=1)
    engine.load_checkpoint(folder)
    loaded = weights(engine)
    train(engine, range(engine.global_steps, 6))
    return loaded, weights(engine)
