import os
import signal
from pathlib import Path

import pytest

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("UGVSEG_DATA"):
        pytest.skip("real data: set UGVSEG_DATA to its directory")
    return Path(os.environ["UGVSEG_DATA"])
