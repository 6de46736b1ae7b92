"""The server under Unity's link, called by grpcio's own client."""

from contextlib import closing
from queue import Queue

import grpc
import pytest

from rl_pipeline.envs.unity.server import Server


class Served:
    def __init__(self):
        self.requests = Queue()
        self.hang_ups = Queue()
        self.server = Server("/s/Known", self.take, lambda _, hung_up: self.hang_ups.put(hung_up))
        port = self.server.listen("127.0.0.1:0")
        self.server.start()
        options = [("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)

    def take(self, request):
        if request.data == b"garbage":
            raise ValueError("unreadable")
        self.requests.put(request)

    def ask(self, data, method="/s/Known"):
        return self.channel.unary_unary(method).future(data, timeout=60)

    def close(self):
        self.server.close()
        self.channel.close()


@pytest.fixture
def served():
    with closing(Served()) as served:
        yield served


@pytest.mark.parametrize("size", [0, 10, 200_000])
def test_only_the_first_answer_counts(served, size):
    reply = served.ask(b"a" * size)
    request = served.requests.get(timeout=60)
    request.answer(request.data + b"!")
    request.answer(b"again")
    assert reply.result() == b"a" * size + b"!"
    assert served.hang_ups.get(timeout=60) is False


def test_a_caller_that_hangs_up_is_reported_and_its_answer_goes_nowhere(served):
    reply = served.ask(b"1")
    abandoned = served.requests.get(timeout=60)
    reply.cancel()
    assert served.hang_ups.get(timeout=60) is True
    reply = served.ask(b"2")
    abandoned.answer(b"late")
    served.requests.get(timeout=60).answer(b"yours")
    assert reply.result() == b"yours"


def test_a_call_that_it_cannot_take_is_refused_and_it_goes_on(served, caplog):
    assert served.ask(b"1", "/s/Other").code() == grpc.StatusCode.UNIMPLEMENTED
    assert served.ask(b"garbage").code() == grpc.StatusCode.UNKNOWN
    assert "unreadable" in caplog.text
    reply = served.ask(b"2")
    served.requests.get(timeout=60).answer(b"fine")
    assert reply.result() == b"fine"


def test_a_fault_at_a_calls_end_is_logged_and_it_goes_on(served, caplog):
    served.hang_ups = None
    for data in (b"1", b"2"):
        reply = served.ask(data)
        served.requests.get(timeout=60).answer(data)
        assert reply.result() == data
    served.server.close()
    assert "could not be handled" in caplog.text


def test_it_closes_even_if_a_request_is_never_answered(served, monkeypatch):
    monkeypatch.setattr("rl_pipeline.envs.unity.server.GRACE_SECONDS", 0.05)
    reply = served.ask(b"1")
    request = served.requests.get(timeout=60)
    served.server.close()
    request.answer(b"too late")
    assert reply.code() != grpc.StatusCode.OK
