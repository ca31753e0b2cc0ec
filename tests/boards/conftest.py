import pytest

import qff
from tests.examples import THRUST


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "thrust.qff"
    qff.quantize(THRUST).save(path)
    return path
