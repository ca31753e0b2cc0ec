"""Levels the seesaw at 250 Hz on an RP2040, in a hard interrupt, without a float. Needs MicroPython 1.26."""

from machine import ADC, PWM, Pin, Timer

import uqff

IDLE_US = 1000
PATIENCE = 5  # Ticks for which the last good command is held.

net = uqff.load("level.qff", inputs=("angle_deg", "rate_deg_s"))
x, y = net.input, net.output
angle, rate = ADC(Pin(26)), ADC(Pin(27))
left, right = PWM(Pin(0), freq=250), PWM(Pin(1), freq=250)
bad_ticks = 0


def drive(left_us: int, right_us: int) -> None:
    left.duty_ns(1000 * left_us)
    right.duty_ns(1000 * right_us)


def tick(_timer: Timer) -> None:
    global bad_ticks
    x[0] = angle.read_u16()
    x[1] = rate.read_u16()
    if net.run() == 0 and bad_ticks < PATIENCE:
        bad_ticks = 0
        drive(y[0], y[1])
    else:
        # A glitch is ridden out. Anything longer idles the motors until the board is reset.
        bad_ticks = min(bad_ticks + 1, PATIENCE)
        if bad_ticks == PATIENCE:
            drive(IDLE_US, IDLE_US)


drive(IDLE_US, IDLE_US)
timer = Timer(freq=250, mode=Timer.PERIODIC, callback=tick, hard=True)
