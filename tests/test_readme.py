"""The README's commands and code, run as written from a wheel outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import qff
from tests.examples import EXAMPLES
from tools.environment import ROOT
from tools.rigs.interpreters import run_script
from tools.rigs.serial_board import SerialBoard


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for folder in ("qff", "device"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, source], check=True)
    return target


@pytest.fixture
def run(installed, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    environment = os.environ | {"PYTHONPATH": str(installed), "PATH": f"{installed / 'bin'}:{os.environ['PATH']}"}
    return lambda *command: subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)


def test_the_wheel_carries_every_file(installed, run):
    for package, home in (("qff", ROOT), ("uqff", ROOT / "device")):
        assert run(sys.executable, "-c", f"import {package}; print({package}.__file__)").startswith(str(installed))
        files = [path.relative_to(home) for path in (home / package).rglob("*") if path.suffix in (".py", ".html")]
        assert [path for path in files if not (installed / path).exists()] == []


def for_board(line, board):
    command = shlex.split(line, comments=True)
    if command[1] == "verify":
        command[-1] = "1"  # A busy machine must not miss the deadline.
    return command + ["--port", board.port] * (command[1] in ("deploy", "verify"))


def test_from_a_model_to_a_board(run, tmp_path):
    flash = tmp_path / "flash"
    flash.mkdir()
    printed = {}
    with SerialBoard(flash) as board:
        for line in blocks("README.md", "sh")[1].splitlines():
            printed[line.split()[1]] = run(*for_board(line, board))
    answer = float(printed["run"].splitlines()[1].split(",")[0])
    assert answer == pytest.approx(1.77, abs=0.005)
    assert "bit for bit" in printed["verify"]
    assert float(run_script("unix", flash, blocks("README.md", "python")[0])) == pytest.approx(answer, rel=1e-12)
    assert run_script("unix", flash, "\n".join([*blocks("docs/board.md", "python"), "print(status)"])) == "0\n"


def test_the_tutorial(run, tmp_path):
    (flash := tmp_path / "flash").mkdir()
    (on_the_host, on_the_board), printed = blocks("docs/tutorial.md", "python"), {}
    run(sys.executable, "-c", on_the_host)
    with SerialBoard(flash) as board:
        for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
            printed[line.split()[1]] = run(*for_board(line, board))
    assert printed["quantize"].startswith("Verdict: proven within the budget")
    assert "All 500 rows match" in printed["verify"]
    assert float(run_script("unix", flash, on_the_board)) == pytest.approx(24, abs=1)


def test_the_python_example_of_the_manual(run):
    assert run(sys.executable, "-c", blocks("docs/commands.md", "python")[0] + "print(status)") == "[0 0]\n"


def test_the_manual_wraps_a_policy_with_its_history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    policy = torch.nn.Sequential(torch.nn.Linear(22, 4), torch.nn.Tanh())
    flights = np.random.default_rng(0).normal(size=(4, 30, 6)).clip(-2, 2).astype(np.float32)
    exec(
        blocks("docs/loop.md", "python")[0], scope := {"torch": torch, "qff": qff, "policy": policy, "flights": flights}
    )
    frames, actions = np.vstack([np.zeros((2, 6), np.float32), flights[0]]), [np.zeros(4, np.float32)]
    for step in range(30):
        seen = np.concatenate([*frames[step : step + 3][::-1], actions[-1]])
        actions.append(policy(torch.tensor(seen)).detach().numpy())
    assert scope["model"].predict(flights[0]) == pytest.approx(np.array(actions[1:]), abs=0.01)


def test_the_demo_prints_both_answers():
    first_command = shlex.split(blocks("README.md", "sh")[0].splitlines()[0], comments=True)
    printed = subprocess.check_output([sys.executable, *first_command[1:]], cwd=ROOT, text=True)
    assert re.search(r"0\.8 +10000 +1\.77000 +1\.7[67]", printed)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            assert not anchor or anchor in [title.lower().replace(" ", "-") for title in re.findall("#+ (.*)", text)]
