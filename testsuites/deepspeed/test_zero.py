import numpy as np
import pytest

from training import new_engine, reference_weights, train, weights

stages = pytest.mark.parametrize("stage", [1, 2, 3], ids="zero{}".format)


def train_from_scratch(stage, steps):
    engine = new_engine(stage, "sgd")
    train(engine, steps)
    momenta = sum(state["momentum_buffer"].numel() for state in engine.optimizer.optimizer.state.values())
    return weights(engine), momenta


@stages
def test_training_equals_one_process(ranks, stage):
    expected = reference_weights(range(5))
    for trained, momenta in ranks.call(train_from_scratch, stage, range(5)):
        np.testing.assert_allclose(trained, expected, rtol=1e-3, atol=1e-4)
        assert momenta == pytest.approx(expected.size / ranks.width, rel=0.05), "the optimizer's state is not sharded"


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


@stages
def test_resuming_equals_never_stopping(ranks, stage, tmp_path):
    saved, uninterrupted = ranks.call(save_halfway, stage, str(tmp_path))[0]
    assert not np.allclose(saved, uninterrupted), "training changes nothing"
    for loaded, resumed in ranks.call(resume, stage, str(tmp_path)):
        np.testing.assert_array_equal(loaded, saved)
        np.testing.assert_allclose(resumed, uninterrupted, rtol=1e-4, atol=1e-5)
