"""The third phase: the integer weights that come nearest to the float layer, given the codes that it will read."""
