class ConvoyError(Exception):
    """A fault that the user can mend. The message names the cause and the mend; no traceback is shown."""
