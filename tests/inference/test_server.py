import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from starlette.testclient import TestClient

from massloop import InputError
from massloop.inference import endpoint, server
from tests.support.exports import shouting, write_export
from tests.support.openai_server import Refusal
from tests.support.project import Cli, wait_for

TOKEN = "a-token-of-some-length"
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "hello"}]


def test_the_openai_client_calls_it_and_sigterm_lets_a_call_end(tmp_path, model):
    write_export(tmp_path / "found", model.url)
    cli = Cli(tmp_path, MASSLOOP_WORKFLOW_TOKEN=TOKEN)
    with cli.serving("workflow", "found") as process, ThreadPoolExecutor() as pool:
        client = openai.OpenAI(base_url=process.address, api_key=TOKEN, max_retries=0)
        (name,) = [each.id for each in client.models.list()]
        create, usage = client.chat.completions.create, {"include_usage": True}
        assert create(model="any", messages=HELLO).choices[0].message.content == "HELLO"
        with client.chat.completions.stream(model=name, messages=HELLO, stream_options=usage) as s:
            whole = s.get_final_completion()
        assert (whole.choices[0].message.content, whole.usage.total_tokens) == ("HELLO", 110)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key=TOKEN[:-1]).models.list()

        free = threading.Event()
        model.script = lambda request: (free.wait(30), shouting(request))[1]
        late = pool.submit(create, model=name, messages=HELLO)
        wait_for(lambda: len(model.requests) == 3)
        process.send_signal(signal.SIGTERM)
        threading.Timer(0.3, free.set).start()
        assert late.result().choices[0].finish_reason == "stop"
        assert process.wait() == 0
    assert {path.name for path in tmp_path.iterdir()} == {"found"}


@pytest.fixture
def caller(predictor):
    return TestClient(endpoint.application(predictor), "http://127.0.0.1:7430")


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"content": b"{"}, 400, "invalid_value"),
        ({"json": {"messages": []}}, 400, "invalid_value"),
        ({"json": {"messages": [{"role": "user", "content": ""}]}}, 400, "invalid_value"),
        ({"json": {"messages": [{"role": "system", "content": "x"}]}}, 400, "invalid_value"),
        ({"json": {"messages": [{"role": "user", "content": [{"a": 1}]}]}}, 400, "invalid_value"),
        ({"json": {"messages": HELLO, "n": 2}}, 400, "unsupported_parameter"),
        ({"content": bytes(endpoint.MAX_BODY_BYTES + 1)}, 413, "too_large"),
        ({"content": iter([bytes(endpoint.MAX_BODY_BYTES + 1)])}, 413, "too_large"),
        ({"json": {"messages": HELLO}, "headers": {"host": "example.com"}}, 403, "not_local"),
        ({"json": {"messages": HELLO}, "headers": {"origin": "null"}}, 403, "not_local"),
        ({"url": "/v1/embeddings"}, 404, "unknown_url"),
    ],
)
def test_a_bad_request_gets_openais_kind_of_error(caller, model, request_, status, code):
    response = caller.post(**{"url": CHAT, **request_})
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (status, code)
    assert set(error) == {"message", "type", "param", "code"}
    assert not model.requests


def test_a_caller_hears_of_a_failure_but_not_where_the_model_is(caller, model, caplog, monkeypatch):
    def answer(reply):
        model.script = lambda _: reply
        return caller.post(CHAT, json={"messages": HELLO})

    refused = answer(Refusal(401))
    assert refused.status_code == 502
    assert model.url in caplog.text
    assert model.url not in refused.text
    assert answer(Refusal(400, "context length")).json()["error"]["code"].startswith("context_len")
    cut = answer({"content": "HEL", "finish_reason": "length"}).json()
    assert cut["choices"][0]["finish_reason"] == "length"
    monkeypatch.setattr(endpoint, "MAX_CALLERS", 0)
    assert answer("x").status_code == 429


@pytest.mark.parametrize(("system", "read"), [("Name the kind.", "hello"), ("Hi.", "Hi.\n\nhello")])
def test_a_system_message_is_read_as_in_a_list_of_chats(caller, model, system, read):
    caller.post(CHAT, json={"messages": [{"role": "system", "content": system}, *HELLO]})
    assert [one["content"] for one in model.requests[0]["messages"]] == ["Name the kind.", read]


@pytest.mark.parametrize(("address", "token"), [("0.0.0.0:0", " "), ("127.0.0.1:0", "short")])
def test_it_does_not_listen_without_the_token_that_it_needs(predictor, monkeypatch, address, token):
    monkeypatch.setenv(server.TOKEN, token)
    monkeypatch.setattr(server, "listener", lambda _: pytest.fail("it went on to listen"))
    with pytest.raises(InputError, match=server.TOKEN):
        server.serve(predictor, address, 0, print)
