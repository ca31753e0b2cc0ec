import base64
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import qff
from qff.format.writer import encode
from qff.importers import load_network
from qff.report.drift import measure_drift
from qff.rows import Rows
from tests.commands import fails, succeeds
from tests.examples import FAULT

ROWS = np.random.default_rng(0).uniform([0, 0, -20], [350, 1, 45], (300, 3))


def page_for(tmp_path, model, against, rows=ROWS, check=succeeds):
    model.save(tmp_path / "m.qff")
    np.save(tmp_path / "rows.npy", rows)
    page = tmp_path / "report.html"
    printed = check("report", tmp_path / "m.qff", "--against", against, "--rows", tmp_path / "rows.npy", "-o", page)
    return page.read_text() if page.exists() else printed


def altered(tmp_path, change):
    description = json.loads(FAULT.read_text())
    change(description)
    (tmp_path / "altered.json").write_text(json.dumps(description))
    return tmp_path / "altered.json"


def test_the_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    name = r"<script>alert(1)</script> $\frac$ 故障"
    source = altered(tmp_path, lambda model: model["outputs"].__setitem__(0, name))
    page = page_for(tmp_path, qff.quantize(source), source, np.vstack([ROWS, [[360, 1, 0]]]))
    assert "on 301 rows: 1 out of range" in page
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "exceeds the proven bound" not in page
    images = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(images) == 4
    for image in images:
        svg = ElementTree.fromstring(base64.b64decode(image.removeprefix("data:image/svg+xml;base64,")))
        assert not svg.findall(".//{*}script")


def test_another_float_model_is_noticed(tmp_path):
    model = qff.quantize(FAULT)
    assert "has 3 to 4 tanh" in page_for(
        tmp_path, model, altered(tmp_path, lambda m: m["layers"][0].update(activation="relu")), check=fails
    )
    page = page_for(tmp_path, model, altered(tmp_path, lambda m: m["layers"][1].update(bias=[0, 3, 0])), check=fails)
    assert re.search("nominal .* exceeds the proven bound.* degraded .* critical", page)
    assert "<td>degraded</td><td>nominal</td>" in page


@pytest.mark.parametrize("effort", [0, 1])
def test_only_a_file_that_remembers_its_import_options_can_do_without_them(tmp_path, effort):
    model = qff.quantize(FAULT, input_mean=0.5, proof_effort=effort)
    assert "Do not sign" not in page_for(tmp_path, model, FAULT)
    forgetful = qff.Model(encode(replace(model.contents, origin=None)))
    assert "with the same options" in page_for(tmp_path, forgetful, FAULT, check=fails)


def test_a_change_within_the_proven_bound_is_noticed(tmp_path):
    retrained = altered(tmp_path, lambda m: m["layers"][1].update(bias=[0, 1e-3, 0]))
    page = page_for(tmp_path, qff.quantize(FAULT, bits=8, proof_effort=0.05), retrained, check=fails)
    assert "Do not sign: the float model is not the one that was quantized." in page and "Verdict" not in page


@pytest.mark.parametrize("options", [{}, {"input_counts": 0.01, "output_counts": 1e-5}])
def test_drift_is_small_and_shrinks_with_wider_weights(options):
    narrow, wide = (
        measure_drift(qff.quantize(FAULT, bits=bits, **options), load_network(FAULT), Rows(None, ROWS))
        for bits in (8, 16)
    )
    assert np.abs(wide.integer - wide.reference).max() < 2e-4
    for coarse, fine in zip(narrow.layers, wide.layers, strict=True):
        assert 0 < fine.before < coarse.before < 0.01
        assert 0 < fine.after < coarse.after < 0.01
