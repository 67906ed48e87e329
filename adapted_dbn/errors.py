"""The exception for invalid data, settings and files."""


class InputError(ValueError):
    """Invalid data, settings or files. Commands print the message as one line and exit.

    Parameters
    ----------
    reason : str
        The message, or with `parameter` the text that follows its name.
    parameter : str, optional
        The name of the invalid parameter, which front ends replace with their own spelling.

    Examples
    --------
    >>> print(InputError("must be positive", parameter="hidden").rename_parameter("--hidden"))
    --hidden must be positive
    """

    def __init__(self, reason: str, parameter: str | None = None) -> None:
        super().__init__(reason if parameter is None else f"{parameter} {reason}")
        self.reason = reason
        self.parameter = parameter

    def rename_parameter(self, name: str) -> "InputError":
        """Return the same error for the parameter `name`."""
        return InputError(self.reason, name)
