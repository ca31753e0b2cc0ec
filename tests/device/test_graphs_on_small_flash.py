"""Graphs on file systems of 64 KB, which hold one uqff for a graph but not two."""

import re

import numpy as np
import pytest

from qff import QffError
from tests.boards.test_failing_flash import NAME, deployed, on_small_flash
from tools.graph_workloads import GRAPHS
from tools.workloads import quantized


def calibrated(name, seed):
    network = GRAPHS[name]()
    rows = np.random.default_rng(seed).uniform(-1, 1, (2, 8, network.inputs))
    return quantized(network, rows if network.next_state else rows.reshape(-1, network.inputs))


@pytest.mark.parametrize(
    ("disk", "names"),
    [(("VfsLfs2", 16, 4096), ("imu_cnn", "gru_policy")), (("VfsFat", 128, 512), ("gru_policy", "imu_cnn"))],
    ids=["littlefs", "FAT"],
)
def test_a_model_is_updated_and_other_stages_are_refused_with_advice_that_works(disk, names, tmp_path):
    first, retrained, other = calibrated(names[0], 0), calibrated(names[0], 1), calibrated(names[1], 0)
    assert first.data != retrained.data

    def assert_in_use(board, model):
        board.call("restart_flash")
        # In pieces, since the port's buffer would drop part of one long reply whenever the host is busy.
        assert b"".join(board.call("head", NAME, 512, at) for at in range(0, len(model.data) + 1, 512)) == model.data
        assert board.call("load", NAME)[0] == "viper"
        assert board.call("paths") == sorted(["main.py", NAME, "uqff", "uqff/__init__.mpy"])
        board.call("forget")

    def check(board):
        for model in (first, retrained):
            deployed(board, model)
            assert_in_use(board, model)
        with pytest.raises(QffError, match="bytes of flash free") as refusal:
            deployed(board, other)
        assert_in_use(board, retrained)
        for path in re.search("removing (.*) would make room", str(refusal.value))[1].split(" and "):
            board.call("remove_tree", path)
        deployed(board, other)
        assert_in_use(board, other)

    on_small_flash(tmp_path, *disk, check)
