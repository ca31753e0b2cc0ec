"""Real interpreters and emulated cores that run device/uqff."""
