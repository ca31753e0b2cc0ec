"""Checks that a change leaves every quantized file as it was: python -m tools.replay COMMIT FOLDER [NAME]...

Each model of each case is quantized by that commit and by this checkout. The commit's files are kept in build/replay.
"""

import os
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import click

from tools.cases import case_folders, command_lines
from tools.environment import ROOT


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True).stdout


def _checked_out(commit: str) -> Path:
    tree = ROOT / "build" / "replay" / _git("rev-parse", "--short", commit).decode().strip()
    if not tree.exists():
        with tarfile.open(fileobj=BytesIO(_git("archive", commit))) as archive:
            archive.extractall(tree, filter="data")
    return tree


def _outcome(tree: Path, arguments: list[str], target: Path) -> bytes:
    """The file, or the refusal."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree), str(tree / "device")])}
    command = [sys.executable, "-m", "qff", "quantize", *arguments, "-o", str(target)]
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, check=False)
    return done.stderr if done.returncode else target.read_bytes()


@click.command()
@click.argument("commit")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--bits", type=click.Choice(["auto", "8", "16"]), default="auto", show_default=True)
@click.option("--effort", default=1.0, show_default=True, help="The proof's.")
@click.option("--first", is_flag=True, help="Only the first model of each case.")
def main(commit: str, folder: Path, names: tuple[str, ...], bits: str, effort: float, first: bool) -> None:
    """Exits with 1 if any file differs."""
    tree, differences = _checked_out(commit), 0
    for case in case_folders(folder, names):
        for model, arguments in list(command_lines(case).items())[: 1 if first else None]:
            arguments = [*arguments, "--bits", bits, "--proof-effort", str(effort)]
            kept = tree / f"{case.name}-{model}-{bits}-{effort}.before"
            if not kept.exists():
                kept.write_bytes(_outcome(tree, arguments, tree / "before.qff"))
            same = _outcome(ROOT, arguments, kept.with_suffix(".after")) == kept.read_bytes()
            differences += not same
            click.echo(f"{case.name}/{model}: {'the same' if same else 'DIFFERENT'}")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
