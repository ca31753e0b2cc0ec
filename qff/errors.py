class QffError(ValueError):
    """A refusal. Its message names the cause and, where there is one, the fix."""
