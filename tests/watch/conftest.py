import signal

import pytest


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts a background command with Ctrl-C ignored, and every job here would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
