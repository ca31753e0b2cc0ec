"""`qff quantize`, from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    root = Path(__file__).resolve().parents[1]
    sys.path[:1] = [str(root), str(root / "device")]
    from qff.cli import main

    main(["quantize", *sys.argv[1:]], prog_name="qff")
