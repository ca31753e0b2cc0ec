"""Options from a file, and names with a star."""

import numpy as np
import pytest

import qff
from qff import per_value
from qff.option_file import merged
from tests.commands import fails, succeeds
from tests.examples import EXAMPLES

THRUST = EXAMPLES / "thrust" / "model.json"
TYPED = ("--bits", 16, "--range", "mach=0:1", "--input-counts", 0.001, "--input-counts", "alt*=2:100")
TYPED += ("--output-clip", "0:3", "--output-names", "push", "--proof-effort", 0)
SPELLINGS = [
    """
bits = 16
proof-effort = 0
output-clip = [0, 3]
output-names = ["push"]
range = { mach = [0, 1] }
[input-counts]
"*" = 0.001
"alt*" = [2, 100]
""",
    """
bits = "16"
proof_effort = 0.0
output_clip = "0:3"
output_names = "push"
ranges = "mach=0:1"
input_counts = ["0.001", "alt* = 2:100"]
""",
]


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    path = tmp_path_factory.mktemp("typed") / "thrust.qff"
    succeeds("quantize", THRUST, *TYPED, "-o", path)
    return path.read_bytes()


@pytest.mark.parametrize("text", SPELLINGS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_gives_what_the_typed_options_do(text, encoding, newline, typed, tmp_path):
    (path := tmp_path / "options.toml").write_text(text, encoding, newline=newline)
    succeeds("quantize", THRUST, "--options", path, "-o", tmp_path / "thrust.qff")
    assert (tmp_path / "thrust.qff").read_bytes() == qff.quantize(THRUST, options=path).data == typed


def test_typed_options_win_and_paths_start_from_the_file(tmp_path):
    (path := tmp_path / "options.toml").write_text(
        'bits = 8\ncalibration = "rows.csv"\nstate = {h = "next"}\n[range]\ngyro.x = [-1, 1]\nz = "0:2"'
    )
    assert merged(path, {"bits": 16, "ranges": {"z": (0, 5)}, "state": None}) == {
        "bits": 16,
        "calibration": tmp_path / "rows.csv",
        "state": {"h": "next"},
        "ranges": {"gyro.x": [-1, 1], "z": (0, 5)},
    }


def test_report_takes_the_same_file_and_it_is_never_overwritten(tmp_path):
    (path := tmp_path / "options.toml").write_text("bits = 16\noutput-scale = 2")
    succeeds("quantize", THRUST, "--options", path, "-o", tmp_path / "thrust.qff")
    sources = ("--against", THRUST, "--rows", THRUST.with_name("test.csv"), "--options", path)
    succeeds("report", tmp_path / "thrust.qff", *sources, "-o", tmp_path / "page.html")
    assert "would be lost" in fails("quantize", THRUST, "--options", path, "-o", path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bit = 8", "no option 'bit'; the nearest is bits"),
        ("[range]\nx* = [0, 1]", "not TOML"),
        ("stream = 1.5", "--stream takes N"),
        ("bits = true", "--bits takes"),
        ("range = { mach = [0, 1, 2] }", "--range takes"),
        ("max-error = 1\nmax_error = 2", "given twice"),
        ("calibration = 3", "path of the rows"),
    ],
)
def test_a_wrong_file_is_refused_by_name(text, cause, tmp_path):
    (path := tmp_path / "options.toml").write_text(text)
    with pytest.raises(qff.QffError, match=cause) as refusal:
        qff.quantize(THRUST, options=path)
    assert str(path) in str(refusal.value)


def test_the_fullest_name_counts():
    names = ["gyro_x", "gyro_y", "gyro_z", "q[0]", "q0", "height"]
    given = {"gyro*": (1, 1), "gyro_z": (2, 2), "g*ro_y*": (3, 3), "q[*": (4, 4), None: (5, 5)}
    own = [(9, 9), None, None, None, None, (6, 6)]
    assert np.array(per_value.input_ranges(given, names, own))[:, 0].tolist() == [1, 3, 2, 4, 5, 6]
    with pytest.raises(qff.QffError, match=r"names 'acc\*', but the model has"):
        per_value.input_ranges({"acc*": (0, 1)}, names, None)
    with pytest.raises(qff.QffError, match="gyro_x fits"):
        per_value.input_ranges({"gy*": (0, 1), "*_x": (0, 2)}, names, None)
