import numpy as np
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier

from qff import QffError
from qff.importers import load_network


class Switches(torch.nn.Linear):
    def forward(self, x):
        return (super().forward(x) > 0.7).float()


def test_a_threshold_on_several_outputs_is_refused():
    with pytest.raises(QffError, match="threshold on each of several outputs"):
        load_network(Switches(2, 3))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipmap", [False, True])
def test_a_multi_label_classifier_gives_probabilities_and_no_choice(zipmap, tmp_path):
    rows = np.random.default_rng(0).random((50, 3), np.float32)
    model = MLPClassifier((4,), max_iter=5, random_state=0).fit(rows, rows > 0.5)
    (tmp_path / "m.onnx").write_bytes(to_onnx(model, rows[:1], options={"zipmap": zipmap}).SerializeToString())
    network = load_network(tmp_path / "m.onnx")
    assert network.decision is None
    assert network.predict(rows) == pytest.approx(model.predict_proba(rows), abs=1e-6)
