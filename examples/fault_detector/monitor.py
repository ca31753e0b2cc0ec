"""Call ``check`` from your flight loop with the latest readings of a motor."""

import uqff

net = uqff.load("motor.qff", inputs=("throttle", "current_a", "rpm"))
x = net.input


def check(throttle: float, current_a: float, rpm: float) -> str:
    x[0], x[1], x[2] = throttle, current_a, rpm
    status = net.run()
    if status & uqff.NOT_FINITE:
        return "dead_sensor"
    if status:
        return "unknown"  # Unlike anything that it was trained on, which is no reason to call it healthy.
    return net.classes[net.decision()]
