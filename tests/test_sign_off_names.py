"""Labels go by their columns' names, and the page's command by the file that takes its options."""

import json

import numpy as np
import pytest

import qff
from qff.report.sign_off import make_report

ROWS = np.random.default_rng(0).normal(size=(40, 2))
SECOND = ROWS.argmax(axis=1)


def written(path, gain=1, activation="linear", **keys):
    layer = {"weights": [[gain, 0], [0, gain]], "activation": activation}
    path.write_text(json.dumps({"layers": [layer], **keys}))
    return path


def table(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="", fmt="%.17g")
    return path


def page(source, rows, labels=None, against=None, **options):
    path = source.with_suffix(".qff")
    qff.quantize(source, ROWS, bits=16, proof_effort=0, **options).save(path)
    return make_report(path, against or source, rows, labels and str(labels), {}).page


def test_targets_among_the_rows_go_by_name(tmp_path):
    rows = table(tmp_path / "rows.csv", "a,b,u,v", ROWS, ROWS)
    assert "RMSE is 0 for" in page(written(tmp_path / "m.json", outputs=["u", "v"]), rows, "v,u")


def test_classes_go_by_name_and_an_index_is_no_target(tmp_path):
    source = written(tmp_path / "m.json", activation="softmax", classes=["ok", "bad"], outputs=["p", "q"])
    rows, index = table(tmp_path / "rows.csv", "a,b", ROWS), np.arange(len(ROWS))
    for given in (
        (rows, table(tmp_path / "hot.csv", "bad,ok", SECOND, 1 - SECOND)),
        (rows, table(tmp_path / "series.csv", ",0", index, SECOND)),
        (table(tmp_path / "all.csv", "a,b,bad,ok", ROWS, SECOND, 1 - SECOND), "bad,ok"),
    ):
        assert "accuracy is 100.00% for" in page(source, *given)
    with pytest.raises(qff.QffError, match="only numbers the rows"):
        page(source, rows, table(tmp_path / "ids.csv", "id,label", index, SECOND))


def test_the_command_does_not_scale_a_model_that_has_the_scale_built_in(tmp_path):
    source, rows = written(tmp_path / "m.json"), table(tmp_path / "rows.csv", "a,b", ROWS)
    assert "qff quantize m.json" in page(source, rows, output_scale=2)
    doubled = written(tmp_path / "doubled.json", gain=2)
    assert "qff quantize FLOAT_MODEL" in page(source, rows, against=doubled, output_scale=2)
