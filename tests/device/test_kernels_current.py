import ast
import shutil
import subprocess
from pathlib import Path

import mpy_cross
import pytest

from tools.generate_kernels import PACKAGE, generated


def test_checked_in_kernels_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run python -m tools.generate_kernels"


def compiled_by(release, march, module, folder):
    compiler = Path(shutil.copy(next((Path(mpy_cross.__file__).parent / release).glob("mpy-cross*")), folder))
    compiler.chmod(0o755)
    command = [compiler, f"-march={march}", PACKAGE / module, "-o", folder / "module.mpy"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    # Old compilers only print that a branch is out of range, and go on to emit wrong code.
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    return (folder / "module.mpy").read_bytes()


@pytest.mark.parametrize("release", ["archive/v1.19", "archive/v1.23.0", "."])
@pytest.mark.parametrize("module", ["viper.py", "viper_graph.py"])
def test_viper_compiles_for_the_esp32(release, module, tmp_path):
    assert compiled_by(release, "xtensawin", module, tmp_path).startswith(b"M")


@pytest.mark.parametrize("module", ["viper.py", "viper_graph.py", "decide_viper.py"])
def test_no_local_with_a_register_is_an_index(module):
    # 1.26 and 1.27 scale it in place. mpy-cross hands out one register fewer than a board, so the rigs cannot tell.
    methods = [node.body[-1] for node in ast.parse((PACKAGE / module).read_text()).body if type(node) is ast.ClassDef]
    (method,) = methods
    stores = [node for node in ast.walk(method) if type(node) is ast.Name and type(node.ctx) is ast.Store]
    names = [method.args.args[0].arg, *(node.id for node in sorted(stores, key=lambda node: node.lineno))]
    indices = {ast.unparse(node.slice) for node in ast.walk(method) if type(node) is ast.Subscript}
    assert not indices & set(list(dict.fromkeys(names))[:3])
