"""Levels the seesaw at 250 Hz on an RP2040, in a hard interrupt, without a float. Needs MicroPython 1.26."""

from machine import ADC, PWM, Pin, Timer, idle

import uqff

LEFT_PIN, RIGHT_PIN = 0, 1
IDLE_US = 1000
PATIENCE = 250  # One second: far longer than it takes to ride out a kick.
# OUT_OF_RANGE alone is no fault: a kick takes the inputs there, just when the answers matter most.
DOUBTFUL = uqff.CLIPPED | uqff.NOT_FINITE

net = uqff.load("level.qff", inputs=("angle_deg", "rate_deg_s"))
x, y = net.input, net.output
angle, rate = ADC(Pin(26)), ADC(Pin(27))
left, right = PWM(Pin(LEFT_PIN), freq=250), PWM(Pin(RIGHT_PIN), freq=250)
timer = Timer()
doubtful_ticks = 0


def drive(left_us: int, right_us: int) -> None:
    left.duty_ns(1000 * left_us)
    right.duty_ns(1000 * right_us)


def tick(_timer: Timer) -> None:
    global doubtful_ticks
    x[0] = angle.read_u16()
    x[1] = rate.read_u16()
    doubtful_ticks = min(doubtful_ticks + 1, PATIENCE) if net.run() & DOUBTFUL else 0
    if doubtful_ticks < PATIENCE:
        drive(y[0], y[1])  # A clipped answer is rough, but beats none. NOT_FINITE leaves the last counts in place.
    else:
        drive(IDLE_US, IDLE_US)  # Until the answers are sound again.


try:
    drive(IDLE_US, IDLE_US)
    timer.init(freq=250, mode=Timer.PERIODIC, callback=tick, hard=True)
    while True:
        idle()
finally:
    # Ctrl-C and `qff deploy` end here. Stopping a PWM can leave its pin high, so the pins are let go instead.
    Pin(LEFT_PIN, Pin.IN, Pin.PULL_DOWN)
    Pin(RIGHT_PIN, Pin.IN, Pin.PULL_DOWN)
    timer.deinit()
