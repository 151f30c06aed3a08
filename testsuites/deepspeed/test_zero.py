import numpy as np
import pytest

from common.ranks import OnRanks

training = OnRanks("training")
stages = pytest.mark.parametrize("stage", [1, 2, 3], ids="zero{}".format)


@stages
def test_training_equals_one_process(ranks, stage):
    expected = ranks.call(training.reference_weights, range(5))[0]
    for trained, momenta in ranks.call(training.train_from_scratch, stage, range(5)):
        np.testing.assert_allclose(trained, expected, rtol=1e-3, atol=1e-4)
        assert momenta == pytest.approx(expected.size / ranks.width, rel=0.05), "the optimizer's state is not sharded"


@stages
def test_resuming_equals_never_stopping(ranks, stage, tmp_path):
    saved, uninterrupted = ranks.call(training.save_halfway, stage, str(tmp_path))[0]
    assert not np.allclose(saved, uninterrupted), "training changes nothing"
    for loaded, resumed in ranks.call(training.resume, stage, str(tmp_path)):
        np.testing.assert_array_equal(loaded, saved)
        np.testing.assert_allclose(resumed, uninterrupted, rtol=1e-4, atol=1e-5)
