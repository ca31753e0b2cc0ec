"""Teaches a network to tell a motor's faults from simulated readings, and writes motor.qff. Needs scikit-learn."""

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qff

random = np.random.default_rng(0)
throttle = random.uniform(0.3, 1, 1500)
condition = random.choice(["healthy", "lost_propeller", "worn_bearing"], len(throttle))
load = np.select([condition == "lost_propeller", condition == "worn_bearing"], [0.3, 1.5], 1.0)
current = 20 * throttle**2 * load * random.normal(1, 0.04, len(throttle))
rpm = 12000 * throttle / load**0.25 * random.normal(1, 0.02, len(throttle))
readings = np.column_stack([throttle, current, rpm])

network = MLPClassifier(hidden_layer_sizes=(12,), solver="lbfgs", alpha=0.1, max_iter=2000, random_state=0)
detector = make_pipeline(StandardScaler(), network).fit(readings, condition)

qff.quantize(detector, readings, input_names=["throttle", "current_a", "rpm"]).save("motor.qff")
