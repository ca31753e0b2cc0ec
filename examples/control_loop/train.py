"""Teaches a network to level a two-motor seesaw, and writes level.qff. Needs scikit-learn."""

import numpy as np
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qff

# The teacher is a PD controller that saturates softly. Its commands are from -1 to 1.
angle, rate = np.random.default_rng(0).uniform([-45, -250], [45, 250], (2000, 2)).T
correction = np.tanh(0.03 * angle + 0.004 * rate)
readings, commands = np.column_stack([np.sin(np.radians(angle)), rate]), np.column_stack([-correction, correction])
network = MLPRegressor(hidden_layer_sizes=(16,), activation="tanh", solver="lbfgs", max_iter=1000, random_state=0)
policy = make_pipeline(StandardScaler(), network).fit(readings, commands)

model = qff.quantize(
    policy,
    readings,
    # An MPU-6050's registers from ACCEL_YOUT to GYRO_XOUT, at ±2 g and ±1000 degrees a second.
    input_names=["sideways_g", "rate_deg_s"],
    input_counts={"sideways_g": 1 / 16384, "rate_deg_s": 1 / 32.8},
    input_format=">h4xh",
    # Pulse widths, which the board is given in nanoseconds.
    output_names=["left_us", "right_us"],
    output_scale=400,
    output_offset=1500,
    output_clip=(1100, 1900),
    output_counts=0.001,
)
model.save("level.qff")
