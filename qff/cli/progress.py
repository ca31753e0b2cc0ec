from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Takes the fraction done. Shows only on a terminal."""
    with tqdm(total=1.0, desc=title, bar_format="{l_bar}{bar}| {elapsed}", leave=False, disable=None) as bar:

        def advance(fraction: float) -> None:
            bar.n = min(fraction, 1.0)
            bar.refresh()

        yield advance
