"""Quantizes the bundled thrust model, and prints its answers beside the float network's."""

from pathlib import Path

import qff
import uqff
from qff.importers import load_network

source = Path(__file__).parent / "thrust" / "model.json"
reference = load_network(source)
net = uqff.load(qff.quantize(source).data)  # The board's own code, which runs on a desktop too.

print(f"{'mach':>6}{'altitude_ft':>13}{'float':>11}{'integer':>11}")
for row in ([0.8, 10000], [0.3, 500], [1.2, 30000], [2.0, 50000]):
    print(f"{row[0]:6}{row[1]:13}{reference.predict(row)[0]:11.5f}{net.predict(row)[0]:11.5f}")
print(f"Proven: no unflagged answer is off by more than {net.proven_error[0]}")
