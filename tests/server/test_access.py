"""Keys, origins, and what the log holds."""

import re
import socket

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from benchmarks.server import server_process
from cosyserve.cli.commands.serve import warn_if_exposed
from cosyserve.cli.main import main
from cosyserve.server.settings import ServerSettings
from tests.serving import FLAGS, raw_request, served, status_of, websocket
from tests.support import wait_until

ROUTE, BODY = "/v1/audio/speech", {"input": "."}
ADMIN = "/resume_memory_occupation"
FRIEND = "https://friend.example"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def handshake(opening):
    try:
        with opening() as connection:
            return connection.response.status_code
    except InvalidStatus as error:
        return error.response.status_code


@pytest.fixture(scope="module")
def keyed(engine):
    with served(engine, api_key="user", admin_key="boss", allow_origins=(FRIEND,)) as client:
        yield client


@pytest.fixture(scope="module")
def keyless(engine):
    with served(engine, allow_origins=(FRIEND,)) as client:
        yield client


def test_every_route_needs_the_key_but_the_open_ones(keyed):
    paths = keyed.get("/openapi.json").json()["paths"]
    routes = [(verb.upper(), path) for path in paths for verb in paths[path]] + [("GET", "/inference_sft")]
    opened = {route for route in routes if keyed.request(*route).status_code != 401}
    assert opened == {("GET", "/health"), ("GET", "/v1/audio/voices"), ("GET", "/v1/audio/models")}
    assert len(routes) > 15
    script = re.search(r'src="\W*(static/.*?)"', keyed.get("/").text)[1]
    assert [keyed.get(path).status_code for path in ("/docs", script)] == [200, 200]


@pytest.mark.parametrize(
    ("header", "right"),
    [(header, True) for header in (b"Bearer user", b"bearer user", b"Token user", b"Bearer boss")]
    + [
        (header, False) for header in (b"user", b"Bearer", b"Bearer use", b"Bearer users", b"Basic user", b"Token \xff")
    ],
)
def test_keys(keyed, header, right):
    response = keyed.post(ROUTE, json=BODY, headers={"authorization": header})
    assert response.status_code == (200 if right else 401)
    assert right or response.json()["error"]["code"] == "invalid_api_key"


def test_the_websocket_takes_the_key_as_deepgrams_clients_send_it(keyed):
    for key, status in (("user", 101), ("wrong", 401)):
        for options in ({"additional_headers": {"Authorization": f"Token {key}"}}, {"subprotocols": ["token", key]}):
            assert handshake(lambda options=options: websocket(keyed, **options)) == status
    assert handshake(lambda: websocket(keyed)) == 401


def test_a_wrong_key_is_refused_before_the_body_is_sent(keyed):
    with raw_request(keyed, ROUTE, bearer("wrong") | {"Content-Length": 100, "Expect": "100-continue"}) as connection:
        assert status_of(connection) == 401


def test_admin_routes_exist_only_with_their_key_and_take_no_other(engine, keyed, keyless):
    assert keyless.post(ADMIN).status_code == 404
    for path in (ADMIN, f"{ADMIN}/", f"{ADMIN}%0A", ADMIN.replace("r", "%72")):
        assert keyed.post(path, headers=bearer("user"), follow_redirects=True).status_code in (401, 404)
    with served(engine, admin_key="boss") as client:
        assert [client.post(ADMIN, headers=headers).status_code for headers in ({}, bearer("boss"))] == [401, 200]
        assert client.post(ROUTE, json=BODY).status_code == 200


@pytest.mark.parametrize(
    ("origin", "headers", "allowed"),
    [
        (FRIEND, {}, True),
        ("http://localhost:8000", {"host": "localhost:8000"}, True),
        ("http://[::1]:8000", {"host": "[::1]:8000"}, True),
        (f"http://{socket.gethostname()}", {"host": socket.gethostname()}, True),
        ("https://proxy.example", {"host": "proxy.example"}, True),
        ("https://proxy.example", {"host": "localhost:8000", "sec-fetch-site": "same-origin"}, True),
        ("https://stranger.example", {"host": "localhost:8000", "sec-fetch-site": "cross-site"}, False),
        ("http://localhost:3000", {"host": "localhost:8000", "sec-fetch-site": "same-site"}, False),
        (f"{FRIEND}.example", {}, False),
        ("http://rebound.example:8000", {"host": "rebound.example:8000"}, False),
        ("null", {}, False),
        ("http://[", {}, False),
    ],
)
def test_origins_for_json_forms_and_websockets(keyless, origin, headers, allowed):
    headers = {"host": "127.0.0.1", "origin": origin} | headers
    assert keyless.post(ROUTE, json=BODY, headers=headers).status_code == (200 if allowed else 403)
    form = {"tts_text": ".", "spk_id": "john"}
    assert keyless.post("/inference_sft", data=form, headers=headers).status_code == (200 if allowed else 403)
    with socket.create_connection(("127.0.0.1", keyless.base_url.port)) as link:  # the name only fills in Host
        url = f"ws://{headers.pop('host')}/v1/speak"
        status = handshake(lambda: connect(url, sock=link, proxy=None, additional_headers=headers))
    assert status == (101 if allowed else 403)


def test_any_name_serves_a_client_that_is_no_page_or_has_the_key(keyless, keyed):
    assert keyless.post(ROUTE, json=BODY, headers={"host": "tts"}).status_code == 200
    headers = {"host": "tts", "origin": "http://tts"} | bearer("user")
    assert keyed.post(ROUTE, json=BODY, headers=headers).status_code == 200
    with socket.create_connection(("127.0.0.1", keyless.base_url.port)) as link:
        options = {"sock": link, "proxy": None, "origin": "http://tts", "user_agent_header": None}
        assert handshake(lambda: connect("ws://tts/v1/speak", **options)) == 101


def test_an_allowed_page_passes_its_preflight_and_can_read_errors(keyed):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    assert keyed.options(ROUTE, headers=asking | {"origin": FRIEND}).status_code == 200
    refused = keyed.post(ROUTE, json=BODY, headers={"origin": FRIEND})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, FRIEND)
    assert "x-request-id" in refused.headers["access-control-expose-headers"]


def test_the_log_has_a_line_a_request_and_no_key_or_text():
    flags, env = [*FLAGS, "--private-listings", "--admin-key", "secret-admin"], {"COSYSERVE_API_KEY": "secret-key"}
    with server_process(flags, env) as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        ready, key = server.log(), bearer("secret-key")
        responses = [
            client.post(f"{ROUTE}?text=secret", json={"input": "A secret."}, headers=key, timeout=60),
            client.post(ROUTE, json={"input": ["secret"]}, headers=key),
            client.post(ROUTE, json={"input": "secret"}, headers=bearer("secret-guess")),
            client.get("/v1/audio/voices"),
            client.get("/v1/audio/models", headers=key),
            client.get("/forged%0AINFO:", headers=key),
        ]
        assert [response.status_code for response in responses] == [200, 400, 401, 401, 200, 404]
        assert handshake(lambda: websocket(client, "key=secret")) == 401
        with websocket(client, "key=secret", additional_headers=key) as connection:
            connection.send('{"type": "Speak", "text": "A secret')
        wait_until(lambda: server.log().count("outcome=") == 8)
    lines = server.log().removeprefix(ready).splitlines()
    assert len(lines) == 8, lines
    assert "secret" not in server.log()
    for response in responses:
        assert sum(f" {response.status_code} id={response.headers['x-request-id']} " in line for line in lines) == 1
    assert re.search(rf"POST {ROUTE} 200 .* first_audio=\S+ audio_seconds=\S+ outcome=complete", server.log())


@pytest.mark.parametrize(
    ("address", "keys", "warned"),
    [
        ("0.0.0.0", {}, True),
        ("::", {"admin_key": "boss"}, True),
        ("0.0.0.0", {"api_key": "user"}, False),
        ("127.0.0.1", {}, False),
        ("::1", {}, False),
    ],
)
def test_the_warning_beyond_loopback(caplog, address, keys, warned):
    warn_if_exposed(address, ServerSettings(**keys))
    assert ("--api-key" in caplog.text) == warned


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--api-key", ""], "--api-key must"),
        (["--admin-key", "a secret"], "--admin-key must"),
        (["--private-listings"], "--api-key"),
        (["--allow-origin", "friend.example"], "scheme://host"),
        (["--stall-timeout", "nan"], "--stall-timeout"),
    ],
)
def test_bad_settings_are_named_before_loading(capsys, flags, named):
    assert main(["serve", "--model", "nothing", "--port", "0", *flags]) == 1
    complaint = capsys.readouterr().err
    assert named in complaint
    assert "secret" not in complaint
