"""Features and scores that are written in the model, through the real exporters, against the framework's answer."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from qff.network.operations import Product
from tests.importers.feature_models import keras_3_features
from tests.importers.random_keras import graph_rows
from tests.importers.support import assert_answers, assert_sound, load, outline, refusal, sample
from tests.importers.test_keras import keras
from tests.importers.test_torch import answer, exported, randomised

pytestmark = pytest.mark.filterwarnings("ignore")


class Features(nn.Module):
    def __init__(self, function, shape):
        super().__init__()
        self.function, self.last = function, nn.Linear(function(torch.ones(1, *shape)).numel(), 2)

    def forward(self, x):
        return self.last(self.function(x).flatten(1))


def checked(function, shape, folder, dynamo, batch=1):
    module, rows = randomised(Features(function, shape)), sample(int(np.prod(shape)), 8) / 2
    network = load(exported(module, folder, (batch, *shape), dynamo))
    assert_answers(network, rows, answer(module, rows.reshape(-1, *shape)), 1e-4)
    assert_sound(network)
    return network


def centred(x):
    return x - x.mean(1, keepdim=True)


def power(x, **settings):
    return torch.fft.rfft(x, **settings).abs() ** 2


def short_spectra(x, **settings):
    return torch.stft(x[:, :, 0], 8, 4, **settings)


FEATURES = {
    "abs": torch.abs,
    "sqrt": lambda x: (x.abs() + 0.1) ** 0.5,
    "logs": lambda x: torch.log10(x * x + 1e-3) + torch.log1p(x.abs()) - torch.log2(x.exp() + 2),
    "exp": lambda x: torch.exp(-x) + 2**x,
    "waves": lambda x: torch.sin(3 * x) * torch.cos(x),
    "softsign": functional.softsign,
    "mish": functional.mish,
    "hard swish": functional.hardswish,
    "powers": lambda x: x**3 + x**4 + (1 + x * x) ** 1.5 + (1 + x * x) ** -2 + (2 + x.abs()) ** 0.3,
    "rms": lambda x: x.square().mean(1).sqrt(),
    "rsqrt": lambda x: x[:, 0] * torch.rsqrt(x.pow(2).mean(1) + 0.1),
    "deviation": lambda x: torch.cat([x.std(1), x.var(1, unbiased=False)], 1),
    "norms": lambda x: torch.cat([x.norm(dim=1), x.norm(1, dim=1), torch.linalg.vector_norm(x, np.inf, 1)], 1),
    "unit length": lambda x: functional.normalize(x, dim=2),
    "standardised": lambda x: centred(x) / (x.std(1, keepdim=True) + 1e-3),
    "crest factor": lambda x: x.abs().amax(1) / x.pow(2).mean(1).sqrt(),
    "kurtosis": lambda x: centred(x).pow(4).mean(1) / x.var(1) ** 2,
    "rms and peak": lambda x: torch.cat([(d := centred(x)).pow(2).mean(1).sqrt(), d.abs().amax(1)], 1),
    "error": lambda x: (x.flatten(1).tanh() - x.flatten(1)).pow(2).mean(1, keepdim=True),
}
FILTERS = torch.tensor(np.maximum(0, 1 - np.abs(np.arange(9)[:, None] / 2 - np.arange(1, 4))), dtype=torch.float32)
SPECTRA = {
    "magnitude": ((16, 3), lambda x: torch.fft.rfft(x, dim=1).abs()),
    "cut and padded": ((16, 3), lambda x: power(x, n=11, dim=1, norm="ortho").sum(1) + power(x, n=4).mean(1)),
    "parts": ((2, 67), lambda x: torch.cat([(f := torch.fft.rfft(x.tanh())).real, f.imag], 1)),
    "both sides": ((16, 3), lambda x: torch.view_as_real(torch.fft.fft(x, dim=1))),
    "filters": ((3, 16), lambda x: torch.log(power(x) @ FILTERS + 1e-3)),
    "short": ((16, 3), lambda x: short_spectra(x, window=torch.ones(8).cumsum(0), return_complex=True).abs()),
}


@pytest.mark.parametrize("name", FEATURES)
def test_the_tracer(name, tmp_path):
    checked(FEATURES[name], (16, 3), tmp_path, dynamo=False, batch=1 + len(name) % 2)


def test_the_exporter(tmp_path):
    """All in one, as each export takes a second."""
    checked(
        lambda x: torch.cat([each(x).flatten(1) for each in list(FEATURES.values())[:10]], 1), (16, 3), tmp_path, True
    )
    checked(
        lambda x: torch.cat([each(x).flatten(1) for each in list(FEATURES.values())[10:]], 1), (16, 3), tmp_path, True
    )


@pytest.mark.parametrize("name", SPECTRA)
def test_spectra(name, tmp_path):
    shape, function = SPECTRA[name]
    checked(function, shape, tmp_path, dynamo=True, batch=1 + len(name) % 2)


def test_the_tracers_short_spectra(tmp_path):
    checked(lambda x: short_spectra(x, return_complex=False).pow(2).sum(-1), (16, 3), tmp_path, dynamo=False)


@pytest.mark.parametrize("name", ["abs", "softsign", "mish", "hard swish"])
def test_an_activation_is_one_curve(name, tmp_path):
    network = checked(FEATURES[name], (16, 3), tmp_path, dynamo=False)
    assert outline(network) == [f"Sum {name.replace(' ', '_')}", "Dense"]


def test_an_rms_and_a_peak_share_their_deviations(tmp_path):
    network = checked(FEATURES["rms and peak"], (16, 3), tmp_path, dynamo=False)
    assert sorted(outline(network)) == ["Dense", "Maximum", "Product sqrt", "Sum", "Sum abs"]
    assert {tuple(each) for each in network.series} == {tuple(range(axis, 48, 3)) for axis in range(3)}


def test_the_power_in_bands_is_never_rounded_and_its_dft_has_half_the_weights():
    def bands(x):
        spectrum = power(centred(x) * torch.hann_window(72)[:, None], dim=1)
        return torch.log(spectrum[:, 1:].reshape(-1, 9, 4, 3).sum(2) + 1e-3)

    module, rows = randomised(Features(bands, (72, 3))), sample(216, 8)
    network = load(module, input_shape=(1, 72, 3))
    assert_answers(network, rows, answer(module, rows.reshape(-1, 72, 3)), 1e-4)
    assert outline(network) == ["Sum", "Sum", "Dense", "Dense", "Product log", "Dense"]
    assert [layer.view.shape for layer in network.layers[2:5]] == [(3, 1, 38), (3, 1, 36), (3, 16, 9)]
    assert np.all(np.diff(network.layers[4].view.element) == 1)


def test_a_bank_of_filters_sums_the_squares_itself(tmp_path):
    shape, function = SPECTRA["filters"]
    assert outline(checked(function, shape, tmp_path, dynamo=True)) == ["Dense", "Product log", "Dense"]


def test_what_has_no_curve_is_refused_by_name(tmp_path):
    module = Features(lambda x: x.exp() * x.sign(), (4,))
    assert "made of exp, sign, multiply" in refusal(exported(module, tmp_path))


@pytest.mark.parametrize("suffix", ["keras", None])
def test_keras_3(suffix, tmp_path):
    for model in keras_3_features(keras):
        rows, answers = graph_rows(model)
        if suffix:
            model.save(tmp_path / f"model.{suffix}")
        network = load(tmp_path / f"model.{suffix}" if suffix else model)
        assert_answers(network, rows, torch.cat(answers).detach(), 1e-4)
        assert_sound(network)


@pytest.mark.parametrize(("shape", "axis"), [((64, 3), 1), ((3, 64), 2), ((1, 43), 2), ((42, 2), 1)])
def test_long_reductions_are_laid_out_in_lanes(shape, axis, tmp_path):
    def features(x):
        deviations, steps = x - x.mean(axis, keepdim=True), x.narrow(axis, 1, 41) - x.narrow(axis, 0, 41)
        return torch.cat([deviations.pow(2).mean(axis).sqrt(), deviations.abs().amax(axis), steps.norm(dim=axis)], 1)

    layers = checked(features, shape, tmp_path, dynamo=False).layers
    assert all(
        layer.neurons % 4 == 0 for layer in layers if isinstance(layer.operation, Product) and layer.view.shape[1] > 8
    )
