"""From stages.py to a tree of integer operations, and from that to viper or to machine code."""
