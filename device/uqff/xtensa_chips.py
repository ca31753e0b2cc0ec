"""The ESP32-S2 reports the arch of the ESP32 and the S3 without having their MAC16, so only its name can tell."""


def has_mac16(machine: str) -> bool:
    """Of this ``sys.implementation._machine``. An unknown chip is taken to have none."""
    chip = machine.split(" with ")[-1].replace("-", "").upper()
    return "S2" not in machine.upper() and (chip == "ESP32" or chip[:7] in ("ESP32S3", "ESP32PI"))
