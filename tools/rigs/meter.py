"""What the meters of the cores that run under Unicorn share."""

from abc import ABC, abstractmethod
from typing import Self

from unicorn import UC_HOOK_BLOCK, Uc


class BlockMeter(ABC):
    """Running totals for one CPU, for as long as the ``with`` block lasts."""

    def __init__(self, cpu: Uc) -> None:
        self.instructions = self.cycles = 0
        self._cpu = cpu

    def __enter__(self) -> Self:
        self._hook = self._cpu.hook_add(UC_HOOK_BLOCK, self._on_block)
        self._cpu.ctl_flush_tb()
        return self

    def __exit__(self, *_: object) -> None:
        self._cpu.hook_del(self._hook)
        self._cpu.ctl_flush_tb()

    @abstractmethod
    def _on_block(self, _cpu: Uc, address: int, size: int, _data: object) -> None:
        """Adds a block of instructions that is about to run."""
