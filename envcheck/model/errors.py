"""What stops envcheck from doing its job. An incompatible environment is a finding, never one of these."""


class EnvcheckError(Exception):
    """The base of every exception that envcheck raises on purpose."""


class InputError(EnvcheckError):
    """A bad option, file or interpreter. The message names the cause and the place; commands exit with 2."""
