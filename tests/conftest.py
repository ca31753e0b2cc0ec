"""Seeds, and Hypothesis profiles. The default is quick; ``pytest --hypothesis-profile=long`` explores further."""

import random
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

# Hypothesis also draws the constants of whatever modules a worker has imported so far, which a seed does not fix.
providers._get_local_constants = Constants

_UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow], "print_blob": True}
settings.register_profile("quick", derandomize=True, max_examples=50, **_UNTIMED)
settings.register_profile("long", derandomize=False, max_examples=2000, **_UNTIMED)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Keras, scikit-learn and PyTorch draw from these, so a test would depend on those that its worker ran before."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
