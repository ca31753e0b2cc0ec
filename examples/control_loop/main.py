"""Levels the seesaw at 250 Hz from an MPU-6050, in a hard interrupt. For an RP2040 with MicroPython 1.26 or later."""

from machine import I2C, PWM, Pin, Timer, idle

import uqff

LEFT_PIN, RIGHT_PIN, IDLE_NS = 0, 1, 1_000_000
IMU, ACCEL_YOUT = 0x68, 0x3D
PATIENCE = 250  # One second: far longer than it takes to ride out a kick.

net = uqff.load("level.qff", inputs=("sideways_g", "rate_deg_s"))
registers, pulses = net.input, net.output
i2c, timer = I2C(0, sda=Pin(4), scl=Pin(5), freq=400_000, timeout=1000), Timer()
left, right = PWM(Pin(LEFT_PIN), freq=250, duty_ns=IDLE_NS), PWM(Pin(RIGHT_PIN), freq=250, duty_ns=IDLE_NS)
doubtful_ticks = PATIENCE


def tick(_timer: Timer) -> None:
    global doubtful_ticks
    try:
        i2c.readfrom_mem_into(IMU, ACCEL_YOUT, registers)
        is_sound = not net.run() & uqff.CLIPPED  # OUT_OF_RANGE is no fault: a kick takes the inputs there.
    except OSError:  # Uncaught, it would stop the timer and leave the motors as they are.
        is_sound = False
    doubtful_ticks = 0 if is_sound else min(doubtful_ticks + 1, PATIENCE)
    flying = doubtful_ticks < PATIENCE  # A rough or a late answer beats none, for a while.
    left.duty_ns(pulses[0] if flying else IDLE_NS)
    right.duty_ns(pulses[1] if flying else IDLE_NS)


try:
    for register, value in ((0x6B, 1), (0x1A, 2), (0x1B, 0x10), (0x1C, 0)):  # Wake, filter, ±1000 deg/s, ±2 g.
        i2c.writeto_mem(IMU, register, bytes([value]))
    timer.init(freq=250, mode=Timer.PERIODIC, callback=tick, hard=True)
    while True:
        idle()
finally:
    # Ctrl-C and `qff deploy` end here. Stopping a PWM can leave its pin high, so the pins are let go instead.
    Pin(LEFT_PIN, Pin.IN, Pin.PULL_DOWN)
    Pin(RIGHT_PIN, Pin.IN, Pin.PULL_DOWN)
    timer.deinit()
