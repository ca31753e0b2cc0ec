"""Teaches a network to level a two-motor seesaw, and writes level.qff. Needs scikit-learn."""

import numpy as np
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qff

# The teacher is a PD controller that saturates softly. Its commands are from -1 to 1.
states = np.random.default_rng(0).uniform([-45, -250], [45, 250], (2000, 2))
correction = np.tanh(states @ [0.03, 0.004])
commands = np.column_stack([-correction, correction])
network = MLPRegressor(hidden_layer_sizes=(16,), activation="tanh", solver="lbfgs", max_iter=1000, random_state=0)
policy = make_pipeline(StandardScaler(), network).fit(states, commands)

model = qff.quantize(
    policy,
    states,
    input_names=["angle_deg", "rate_deg_s"],
    ranges={"angle_deg": (-45, 45), "rate_deg_s": (-250, 250)},
    # Both sensors are on 16-bit ADC readings, with zero at mid-scale.
    input_counts={"angle_deg": (180 / 65536, -90), "rate_deg_s": (1000 / 65536, -500)},
    output_names=["left_us", "right_us"],
    output_scale=400,
    output_offset=1500,
    output_clip=(1100, 1900),
    output_counts=1,
)
model.save("level.qff")
