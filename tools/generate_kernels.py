"""Writes the generated kernels into device/uqff: python -m tools.generate_kernels"""

from pathlib import Path

from tools.environment import ROOT
from tools.kernels import thumb, viper
from tools.kernels.cortex_m0 import CortexM0
from tools.kernels.cortex_m4 import CortexM4

PACKAGE = ROOT / "device" / "uqff"


def generated() -> dict[Path, str]:
    modules = {PACKAGE / f"{core.backend}.py": thumb.module(core) for core in (CortexM0(), CortexM4())}
    return modules | {PACKAGE / "viper.py": viper.module((PACKAGE / "viper.py").read_text())}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
