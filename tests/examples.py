"""Where the shipped examples are."""

from tools.environment import ROOT

EXAMPLES = ROOT / "examples"
THRUST = EXAMPLES / "thrust" / "model.json"
FAULT = EXAMPLES / "fault" / "model.json"
