"""Writes the generated files in device: python -m tools.generate_kernels"""

import json
import tomllib
from pathlib import Path

from tools.environment import ROOT
from tools.kernels import modules
from tools.kernels.compiler.machine_code import blocks
from tools.kernels.targets import TARGETS

PACKAGE = ROOT / "device" / "uqff"


def _package_list(names: set[str]) -> str:
    """What mip installs."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    urls = ",\n".join(f"    {json.dumps([f'uqff/{name}'] * 2)}" for name in sorted(names))
    return f'{{\n  "version": "{version}",\n  "urls": [\n{urls}\n  ]\n}}\n'


def generated() -> dict[Path, str]:
    texts = {f"{target.backend}.py": modules.thumb(blocks(target.processor)) for target in TARGETS if target.processor}
    texts |= {"viper.py": modules.viper_module(), "targets.py": modules.targets()}
    package_list = _package_list({*texts, *(path.name for path in PACKAGE.glob("*.py"))})
    return {PACKAGE / name: text for name, text in texts.items()} | {PACKAGE.with_name("package.json"): package_list}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
