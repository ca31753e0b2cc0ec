"""The second phase: what each integer stands for."""
