"""Runs qff's commands in this process."""

from click.testing import CliRunner

from qff.cli import main


def _invoke(arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def succeeds(*arguments):
    result = _invoke(arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def fails(*arguments):
    result = _invoke(arguments)
    assert result.exit_code != 0
    assert "Error: " in result.stderr
    return result.stderr
