"""Writes the generated files in device: python -m tools.generate_kernels"""

import json
import tomllib
from pathlib import Path

from tools.environment import ROOT
from tools.kernels import modules
from tools.kernels.compiler.machine_code import blocks
from tools.kernels.targets import TARGETS

PACKAGE = ROOT / "device" / "uqff"
_ENDINGS = {False: ".py", True: "_graph.py"}
_ON_SMALL_FLASH = ("thumb_dsp", "thumb")  # These get package lists of their own.


def _package_list(names: set[str]) -> str:
    """What mip installs."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    urls = ",\n".join(f"    {json.dumps([f'uqff/{name}'] * 2)}" for name in sorted(names))
    return f'{{\n  "version": "{version}",\n  "urls": [\n{urls}\n  ]\n}}\n'


def _short_lists(backend: str, names: set[str]) -> dict[str, set[str]]:
    """One for chains, with the Python back end behind this one, and one for graphs, which leave no room for that."""
    others = [target.backend for target in TARGETS if target.backend != backend]
    alone = names - {"closure.py", "xtensa_chips.py", *(name + end for name in others for end in _ENDINGS.values())}
    for_chains = {name for name in alone if "graph" not in name and name != "net_bytes.py"} | {"python.py"}
    return {
        f"{backend}-package.json": for_chains,
        f"{backend}_graph-package.json": alone - {f"{backend}.py", "native.py", "chain.py"},
    }


def generated() -> dict[Path, str]:
    texts = {"targets.py": modules.targets()}
    for for_graphs, ending in _ENDINGS.items():
        texts["viper" + ending] = modules.viper_module(for_graphs=for_graphs)
        for backend, _, processor, _ in TARGETS:
            if processor:
                texts[backend + ending] = modules.machine_code(processor, blocks(processor, for_graphs), for_graphs)
    names = {*texts, *(path.name for path in PACKAGE.glob("*.py"))}
    lists = {"package.json": names}
    for backend in _ON_SMALL_FLASH:
        lists |= _short_lists(backend, names)
    return {
        **{PACKAGE / name: text for name, text in texts.items()},
        **{PACKAGE.with_name(name): _package_list(listed) for name, listed in lists.items()},
        ROOT / "qff" / "board" / "inner_ops.py": modules.inner_ops(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
