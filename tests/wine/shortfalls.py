"""The tests that Wine 8 cannot pass. They are skipped under Wine, and run on Windows itself.

Each reason was seen in a few lines of Python that use nothing of ours.
"""

import ctypes
import sys

import pytest

IS_WINE = sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")

SHORTFALLS = {
    "test_each_build_gets_a_port_of_its_own_on_loopback_only": (
        "psutil finds no sockets in a process that is listening on one"
    ),
    "test_a_message_may_pass_grpcs_usual_limit": (
        "any gRPC client aborts in windows_endpoint.cc when it sends 5 MB"
    ),
    "test_a_key_saves_stops_every_worker_and_says_how_to_resume[Ctrl-Break]": (
        "GenerateConsoleCtrlEvent sends Ctrl-C, but fails for Ctrl-Break"
    ),
}


def skip_under_wine(tests):
    for test in tests:
        if IS_WINE and test.name in SHORTFALLS:
            test.add_marker(pytest.mark.skip(reason=f"Under Wine, {SHORTFALLS[test.name]}"))
