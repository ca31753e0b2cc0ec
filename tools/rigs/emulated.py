"""Runs a back end's machine code in a sandbox, bound by uqff's own Python."""

import re
import struct
from array import array
from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import unicorn
from numpy.typing import NDArray
from unicorn import Uc

from qff.cost import stages_that_run
from tools.environment import ROOT
from tools.kernels.compiler.machine_code import Block, link
from tools.kernels.records import State
from tools.kernels.targets import CORES
from tools.rigs.cycles import Meter
from tools.rigs.cycles_xtensa import XtensaMeter
from tools.rigs.mpy import native_functions
from tools.rigs.sandbox import Sandbox, StrayAccess
from tools.rigs.sandbox_xtensa import CPUS as XTENSA_CPUS
from tools.rigs.sandbox_xtensa import XtensaSandbox
from uqff.layout import STAGE_SIZE, Layout
from uqff.machine_code import Kernel
from uqff.net import Net
from uqff.net_bytes import BytesNet

_TO_NATIVE, _TO_OBJECT, _FLOOR_DIVIDE = 3, 4, 46  # Entries of mp_fun_table.
_WORD_BYTES = 4

Run = Callable[[], int]


def _source(module: str) -> str:
    return (ROOT / "device" / "uqff" / f"{module}.py").read_text()


def _execute(source: str, **replacements: Any) -> dict[str, Any]:
    scope = {"__name__": "uqff.emulated", "__package__": "uqff", "ptr8": None, "ptr32": None, "uint": None}
    scope |= replacements
    exec(source, scope)
    return scope


def _without_imports(source: str) -> str:
    """Those from uqff, and of what only a board has."""
    return re.sub(r"from (\.|uctypes).*", "pass", source)


def _small_integer(word: int) -> int:
    if not word & 1 or word >> 31:
        raise StrayAccess("the gate's answer is no small integer")
    return word >> 1


def _native_as_on_a_board(file: Layout) -> Any:
    native = _execute(_source("native_graph" if file.graph else "native"))
    native["calcsize"] = lambda _pointer: _WORD_BYTES
    return SimpleNamespace(**native)


class EmulatedCore:
    """Stands in for a back end's module: ``EmulatedCore("m4", "thumb_dsp").load(data)`` is a ``uqff`` net.

    It runs what mpy-cross makes of the checked-in module, or of ``source`` in its place.
    """

    def __init__(self, core: str, backend: str, source: str = "") -> None:
        self._core, self._backend, self._source = core, backend, source
        self._sandbox: Any = XtensaSandbox(core) if core in XTENSA_CPUS else Sandbox(core)
        self._entries = range(0)  # Viper has none, so all the cycles of its graphs go to their first stage.

    def load(self, data: bytes) -> Net:
        self._file = Layout(memoryview(data))
        self._file_address = self._sandbox.place(data)
        return (BytesNet if self._file.graph else Net)(self._file, self._backend, self)

    def bind(self, *arguments: Any) -> Run:
        source = self._source or _source(self._backend + "_graph" * bool(self._file.graph))
        return (self._bind_viper if self._backend == "viper" else self._bind_machine_code)(source, arguments)

    def cycles_by_stage(self, data: bytes, row: NDArray[Any]) -> list[int]:
        """Of one run of this model, for each stage that runs. A stage lasts until the next one's op is last read."""
        net = self.load(data)
        net.input[:] = row.data
        if self._core in XTENSA_CPUS:
            return self._cycles_by_stage_on_xtensa(net)
        if self._file.graph:
            return self._cycles_by_stage_of_a_graph(net)
        cpu = self._sandbox.cpu
        starts: dict[int, int] = {}
        ops = [self._file_address + stage.payload_at - STAGE_SIZE for stage in stages_that_run(self._file)[1:]]
        with Meter(cpu, self._core) as meter:

            def note(_cpu: Uc, _access: int, address: int, *_: object) -> None:
                starts[address] = meter.cycles

            for at in ops:
                cpu.hook_add(unicorn.UC_HOOK_MEM_READ, note, begin=at, end=at)
            net.run()
        return [end - start for start, end in pairwise([0, *(starts[at] for at in ops), meter.cycles])]

    def _cycles_by_stage_of_a_graph(self, net: Net) -> list[int]:
        """Over all its batches and turns. A stage lasts until the entry of another is looked up, with r0 at that."""
        cpu, stages = self._sandbox.cpu, self._file.stages
        numbers = {self._file_address + stage.payload_at - STAGE_SIZE: number for number, stage in enumerate(stages)}
        starts = [(0, 0)]
        net.run()  # The first run after a reset also copies the constants.
        with Meter(cpu, self._core) as meter:

            def note(*_: object) -> None:
                if (header := cpu.reg_read(self._sandbox.convention.arguments[0])) in numbers:
                    starts.append((numbers[header], meter.cycles))

            if self._entries:
                cpu.hook_add(unicorn.UC_HOOK_MEM_READ, note, begin=self._entries.start, end=self._entries.stop - 1)
            net.run()
        cycles = [0] * len(stages)
        for (number, start), (_, end) in pairwise([*starts, (0, meter.cycles)]):
            cycles[number] += end - start
        return cycles

    def _cycles_by_stage_on_xtensa(self, net: Net) -> list[int]:
        """QEMU's trace shows each call of a stage but not whose it is, so they are first made from here."""
        stages, sandbox = stages_that_run(self._file), self._sandbox
        numbers = {self._file_address + stage.payload_at - STAGE_SIZE: number for number, stage in enumerate(stages)}
        header, order = min(numbers), [0]
        while header:
            order.append(numbers.get(header, order[-1]))  # A step that no file holds belongs to its layer.
            entry = sandbox.read(self._entries[_WORD_BYTES * sandbox.read(header, 1)], _WORD_BYTES)
            header = sandbox.call(entry, header, self._state_address)
        with XtensaMeter(sandbox) as meter:
            net.run()
        cycles = [0] * len(stages)
        for number, (start, end) in zip(order, pairwise([0, *meter.calls, meter.cycles]), strict=True):
            cycles[number] += end - start
        return cycles

    def count(self, data: bytes, row: NDArray[Any]) -> tuple[int, int]:
        """The instructions and the cycles of one run of this model."""
        net = self.load(data)
        net.input[:] = row.data
        net.run()
        on_xtensa = self._core in XTENSA_CPUS
        with XtensaMeter(self._sandbox) if on_xtensa else Meter(self._sandbox.cpu, self._core) as meter:
            net.run()
        return meter.instructions, meter.cycles

    def _address(self, buffer: Any) -> int:
        if isinstance(buffer, list):  # What a stub keeps alive: only the collector reads it.
            return 0
        if isinstance(buffer, array):
            start = self._sandbox.share(buffer)
            self._entries = range(start, start + _WORD_BYTES * len(buffer))
        return self._file_address if buffer is self._file.data else self._sandbox.share(buffer)

    def _last_function(self, source: str) -> int:
        return self._sandbox.place(native_functions(source, CORES[self._core].march)[-1], executable=True)

    def _stub(self) -> dict[str, Any]:
        def assemble(text: str, scope: dict[str, Any]) -> None:
            function = self._last_function(text)
            scope["run"] = lambda: self._sandbox.call(function)

        return _execute(_source("stub"), exec=assemble)

    def _import_code(self, _size: int, pieces: list[bytes]) -> Callable[[int, object], Run]:
        """As the firmware would: the gate gets its arguments as an array of objects, and answers with one."""
        gate = self._sandbox.place(b"".join(pieces), executable=True)

        def close(state: int, _owner: object) -> Run:
            self._state_address = state << 2
            arguments = self._words(state << 1 | 1, 0)
            return lambda: _small_integer(self._sandbox.call(gate, 0, 2, 0, arguments))

        return close

    def _bind_machine_code(self, source: str, arguments: tuple[Any, ...]) -> Run:
        binding = self._stub() if "from .stub " in source else _execute(_without_imports(_source("closure")))
        binding["address"] = self._address
        in_ram = _execute(_source("in_ram").replace("from os import mount, umount", "pass"))
        in_ram["import_code"] = self._import_code
        names = {**binding, **vars(_native_as_on_a_board(self._file)), "link": in_ram["link"], "Kernel": Kernel}
        module = _execute(_without_imports(source), **names)
        return module["kernel"].commit(module["CODE"]).bind(*arguments)

    def _bind_viper(self, source: str, arguments: tuple[Any, ...]) -> Run:
        sandbox, kernel = self._sandbox, self._last_function(source)
        micropython = SimpleNamespace(viper=lambda function: function)
        module = _execute(source.replace("import micropython\n", ""), micropython=micropython)
        module |= {"address": self._address, "fill_state": _native_as_on_a_board(self._file).fill_state}
        state = self._words(self._address(module["bind"](*arguments).__self__))
        # The runtime's helpers return their first argument, which is right for an address or a status.
        helpers = sandbox.place(sandbox.convention.leave * 2, executable=True)
        sandbox.cpu.hook_add(unicorn.UC_HOOK_CODE, self._floor_divide, begin=helpers + 2, end=helpers + 2)
        entries = {_TO_NATIVE: helpers, _TO_OBJECT: helpers, _FLOOR_DIVIDE: helpers + 2}
        table = self._words(*(entries.get(index, 0) | sandbox.convention.mode for index in range(100)))
        context = self._words(0, 0, 0, self._words(*[table] * 16))
        function = self._words(0, context)
        return lambda: sandbox.call(kernel, function, 1, 0, state)

    def _floor_divide(self, cpu: Uc, *_: object) -> None:
        first, second = self._sandbox.convention.arguments[:2]
        cpu.reg_write(first, cpu.reg_read(first) // cpu.reg_read(second))

    def _words(self, *words: int) -> int:
        return self._sandbox.place(struct.pack(f"<{len(words)}I", *words))


class EmulatedBlocks(EmulatedCore):
    """Runs machine code straight from the compiler, for a processor that has no module yet and no ``run`` by hand."""

    def __init__(self, core: str, blocks: list[Block]) -> None:
        super().__init__(core, core)
        self._code, self._starts = link(blocks)

    def bind(self, *arguments: Any) -> Run:
        sandbox, state = self._sandbox, bytearray(State.size)
        kernel = sandbox.place(self._code, executable=True)
        entries = self._words(*((kernel + start) | sandbox.convention.mode for start in self._starts))
        _native_as_on_a_board(self._file).fill_state(state, self._address, entries, *arguments)
        return lambda: sandbox.call(kernel, self._address(state))
