"""What holds for every command: no option is dropped, warnings are shown, and a failure is one message."""

import io
import logging
import sys
from collections import Counter
from typing import Any

import click

from qff.errors import QffError


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Left alone, click keeps the last of a repeated option."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                hint = ", with commas between its values" if "," in (option.metavar or "") else ""
                raise click.UsageError(f"{option.opts[0]} is given {count} times; give it once{hint}", ctx)
        return super().parse_args(ctx, args)


class _Warnings(logging.Handler):
    """Shows each once, since a command may read a file twice."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            with tqdm.external_write_mode(sys.stderr):  # Above a progress bar, if there is one.
                click.echo(message, err=True)


class Commands(click.Group):
    command_class = _Command

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # The console's encoding may lack a letter of a name.
            sys.stdout.reconfigure(errors="backslashreplace")
        logger, warnings = logging.getLogger("qff"), _Warnings()
        logger.addHandler(warnings)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly.
        except (QffError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("this computer ran out of memory; free some, or give fewer rows") from None
        finally:
            logger.removeHandler(warnings)
