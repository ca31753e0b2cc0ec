"""The first phase: where the inputs lie, how far each value may go, and how much it matters."""
