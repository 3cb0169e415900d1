"""The errors that reach a user as one message, without a traceback."""

from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class TrainingStopped(RuntimeError):
    """Training ended early. The last good checkpoint is kept."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class TrainingFailed(UserWarning):
    """Training ended with a model that is of little use. The message names the remedy."""


def require_choice(what: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if value not in options:
        raise UserError(f"unknown {what} {value!r}; choose from {', '.join(options)}")
