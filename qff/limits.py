"""What the host accepts. Each limit is far above anything that fits a microcontroller."""

from pathlib import Path

from qff.errors import QffError

MAX_WIDTH = 4096  # Neurons at one position, and the values that one neuron reads.
MAX_INPUTS = 2**15  # And as many values of state.
MAX_VIEW_CELLS = 2**22  # In the views of all layers together.
MAX_CLASSES = 1024
MAX_DEPTH = 64
MAX_WEIGHTS = 2**24
MAX_OPERATORS = 4096
MAX_RECORDED_OPERATORS = 2**15  # These three count each step of a recurrence.
MAX_RECORDED_VALUES = 2**24
MAX_RECORDED_WEIGHTS = 2**25
MAX_NAME_BYTES = 255
MAX_MODEL_BYTES = 2**28
MAX_JSON_BYTES = 2**26
MAX_ROWS = 10_000_000
MAX_CELLS = 2**28
MAX_ROWS_BYTES = 2**32
MAX_LINE_CHARACTERS = 2**20


def is_printable(name: str) -> bool:
    """Persian, the Indic scripts and emoji are spelled with joiners, which ``str.isprintable`` rejects."""
    return name.replace("\u200c", "").replace("\u200d", "").isprintable()


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise QffError(f"too many {what}: {amount:,}, and the limit is {limit:,}")


def check_file(path: Path, limit: int) -> None:
    """Refuse anything but an ordinary file of 1 to ``limit`` bytes."""
    if not path.is_file():
        raise QffError("this is not an ordinary file" if path.exists() else "no such file")
    size = path.stat().st_size
    if size == 0:
        raise QffError("the file is empty")
    check_limit(size, limit, "bytes in the file")
