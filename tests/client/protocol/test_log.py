"""A long step says that it is still at work."""

import time

from servers import wait_until
from wayra.protocol.log import long_step


def test_a_long_step_reports_until_it_ends(caplog):
    caplog.set_level("INFO")
    with long_step("building it", every_seconds=0.01):
        wait_until(lambda: len(caplog.messages) >= 2)
    reported = list(caplog.messages)
    time.sleep(0.05)
    assert reported[0].startswith("still building it (") and caplog.messages == reported


def test_a_short_step_says_nothing(caplog):
    caplog.set_level("INFO")
    with long_step("building it"):
        pass
    assert not caplog.messages
