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
    texts = {"targets.py": modules.targets()}
    for for_graphs, ending in ((False, ".py"), (True, "_graph.py")):
        texts["viper" + ending] = modules.viper_module(for_graphs=for_graphs)
        for backend, _, processor, _ in TARGETS:
            if processor:
                texts[backend + ending] = modules.thumb(blocks(processor, for_graphs), for_graphs)
    package_list = _package_list({*texts, *(path.name for path in PACKAGE.glob("*.py"))})
    return {PACKAGE / name: text for name, text in texts.items()} | {PACKAGE.with_name("package.json"): package_list}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
