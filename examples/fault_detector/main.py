"""Watches a motor through an MPU-6050's FIFO, at 1 kHz, and prints its condition when that changes."""

from machine import I2C, Pin, idle

import uqff

IMU, USER_CTRL, FIFO_COUNT, FIFO_DATA, FIFO_SIZE = 0x68, 0x6A, 0x72, 0x74, 1024

net = uqff.load("motor.qff")
i2c = I2C(0, sda=Pin(4), scl=Pin(5), freq=400_000)
count, shown = bytearray(2), None


def restart() -> None:
    """A window with a gap in it is no window."""
    i2c.writeto_mem(IMU, USER_CTRL, b"\x04")
    i2c.writeto_mem(IMU, USER_CTRL, b"\x40")
    net.reset()


def tick() -> None:
    global shown
    i2c.readfrom_mem_into(IMU, FIFO_DATA, net.input)
    status = net.run()
    # A flagged window is unlike any that it was trained on, which is no reason to call it healthy.
    condition = "unknown" if status else net.classes[net.decision()]
    if condition != shown and not status & uqff.WARMING_UP:
        print(shown := condition)


for register, value in ((0x6B, 1), (0x1A, 1), (0x19, 0), (0x1C, 8), (0x23, 8)):  # Wake, 1 kHz, ±4 g, into the FIFO.
    i2c.writeto_mem(IMU, register, bytes([value]))
restart()
while True:
    i2c.readfrom_mem_into(IMU, FIFO_COUNT, count)
    waiting = count[0] << 8 | count[1]
    if waiting >= FIFO_SIZE:
        restart()
    elif waiting >= len(net.input):
        tick()
    else:
        idle()
