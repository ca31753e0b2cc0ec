"""Stands in for an RP2040's ``machine``, with an MPU-6050 on its bus. It runs on MicroPython and on CPython.

Each ``idle`` takes the next of ``samples`` and then lets the timer tick. When they run out, it is Ctrl-C. A sample is
the bytes of the accelerometer, the thermometer and the gyroscope, or None for a bus that does not answer.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_ADDRESS, _ACCEL_XOUT, _FIFO_EN, _USER_CTRL, _PWR_MGMT_1, _FIFO_COUNT, _FIFO_DATA = (
    0x68,
    0x3B,
    0x23,
    0x6A,
    0x6B,
    0x72,
    0x74,
)
_FIFO_SIZE, _ASLEEP, _FIFO_ON, _FIFO_RESET, _ACCEL_IN_FIFO = 1024, 0x40, 0x40, 0x04, 0x08

samples: "Iterator[Any]" = iter(())
registers, fifo = bytearray(128), bytearray()
registers[_PWR_MGMT_1] = _ASLEEP
pulses_ns: dict[int, int] = {}  # Of the pins that are driven.
timers: "list[Callable[[Any], None]]" = []
bus_errors: list[OSError] = []


class Pin:
    IN, PULL_DOWN = 0, 2

    def __init__(self, number: int, mode: int = -1, pull: int = -1) -> None:
        self.number = number
        if mode == self.IN:
            pulses_ns.pop(number, None)


class PWM:
    def __init__(self, pin: Pin, freq: int, duty_ns: int) -> None:
        self._number = pin.number
        self.duty_ns(duty_ns)

    def duty_ns(self, ns: int) -> None:
        pulses_ns[self._number] = ns


class Timer:
    PERIODIC = 1

    def init(self, freq: int, mode: int, callback: "Callable[[Any], None]", hard: bool) -> None:
        timers.append(callback)

    def deinit(self) -> None:
        timers.clear()


class I2C:
    def __init__(self, bus: int, sda: Pin, scl: Pin, freq: int, timeout: int = 0) -> None:
        pass

    def writeto_mem(self, address: int, register: int, data: bytes) -> None:
        assert address == _ADDRESS
        registers[register] = data[0]
        if register == _USER_CTRL and data[0] == _FIFO_RESET:
            fifo[:] = b""

    def readfrom_mem_into(self, address: int, register: int, buffer: "Any") -> None:
        if bus_errors:
            raise bus_errors[0]
        registers[_FIFO_COUNT] = len(fifo) >> 8
        registers[_FIFO_COUNT + 1] = len(fifo) & 255
        for index in range(len(buffer)):
            buffer[index] = fifo[index] if register == _FIFO_DATA else registers[register + index]
        if register == _FIFO_DATA:
            fifo[:] = fifo[len(buffer) :]


def measure(sample: "bytes | None") -> None:
    bus_errors[:] = [] if sample else [OSError(5)]
    if sample and not registers[_PWR_MGMT_1] & _ASLEEP:
        registers[_ACCEL_XOUT : _ACCEL_XOUT + len(sample)] = sample
        if registers[_USER_CTRL] & _FIFO_ON and registers[_FIFO_EN] == _ACCEL_IN_FIFO:
            fifo[:] = (fifo + sample[:6])[-_FIFO_SIZE:]


def interrupt() -> None:
    for callback in timers:
        callback(None)


def idle() -> None:
    for sample in samples:
        measure(sample)
        interrupt()
        return
    raise KeyboardInterrupt
