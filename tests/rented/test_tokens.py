"""Keeping a token fresh, signing one for MSK, and the settings of each login."""

import asyncio
import base64
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.errors import RequestTimedOutError

from clients.kafka import client_options
from clients.kafka.client import mend
from clients.kafka.tokens import NoToken, Token, Tokens
from models.config import Config
from models.config.loader import Role, load_config
from models.faults import ConfigError
from tests.rented.provider import Provider
from tests.support import wait_for
from tests.support.processes import write_yaml

OAUTH = {"mechanism": "OAUTHBEARER", "token_url": "https://login.invalid/token", "client_id": "c"}


class Source:
    """Numbered tokens that last 100 s, by a clock that the test sets."""

    def __init__(self):
        self.now, self.asked, self.is_down = 0, 0, False
        self.tokens = Tokens(self.fetch, {}, lambda: self.now)

    def fetch(self):
        self.asked += 1
        if self.is_down:
            raise NoToken("it is down")
        return Token(f"t{self.asked}", 100)

    async def at(self, now):
        self.now = now
        return await self.tokens.token()


async def test_many_connections_share_a_token_which_is_renewed_before_it_ends():
    source = Source()
    assert set(await asyncio.gather(*(source.at(0) for _ in range(20)))) == {"t1"}
    assert (await source.at(49), source.asked) == ("t1", 1)
    await source.at(51)
    wait_for(lambda: source.asked == 2)
    assert await source.at(95) in ("t1", "t2")
    assert await source.at(300) == "t3"


async def test_a_provider_that_is_down_harms_nothing_until_the_token_ends_and_is_not_hammered():
    source = Source()
    await source.at(0)
    source.is_down = True
    assert await source.at(95) == "t1"
    for _ in range(10):
        with pytest.raises(NoToken, match="it is down"):
            await source.at(101)
    assert source.asked == 3
    source.is_down = False
    assert await source.at(104) == "t4"


async def test_a_token_that_kafka_refuses_is_soon_replaced():
    source = Source()
    await source.at(0)
    source.tokens.note_refusal()
    assert [await source.at(1), await source.at(20)] == ["t1", "t2"]


async def test_a_request_on_a_retired_connection_times_out_like_any_other():
    client, answer = AIOKafkaClient(bootstrap_servers="kafka.invalid:1"), asyncio.Future()
    mend(SimpleNamespace(_client=client))
    client._conns[1, ConnectionGroup.DEFAULT] = connection = SimpleNamespace(
        connected=lambda: True, replace_at=float("inf"), retire=list, send=lambda *_, **__: answer
    )
    sending = asyncio.create_task(client.send(1, "request"))
    await asyncio.sleep(0)
    connection.replace_at = 0
    assert not await client.ready(1)  # The broker has gone, so no connection takes its place.
    answer.set_exception(TimeoutError())
    with pytest.raises(RequestTimedOutError):
        await sending


async def test_a_secret_for_a_provider_on_this_machine_goes_to_no_proxy(monkeypatch):
    with Provider() as provider, Provider() as proxy:
        monkeypatch.setattr("os.environ", {"http_proxy": proxy.url})
        kafka = {"auth": provider.auth("near")}
        options = client_options(Config.model_validate({"name": "n", "kafka": kafka}).kafka)
        await options["sasl_oauth_token_provider"].token()
        provider.shutdown()
        proxy.shutdown()
    assert (provider.issued["near"], proxy.issued["near"]) == (1, 0)


def iam_tokens(monkeypatch, tmp_path, region, **keys):
    """With no credentials but these: AWS's library is kept from files and from any server."""
    monkeypatch.setattr(
        "os.environ",
        {
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(
                ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"),
                str(tmp_path / "none"),
            ),
            **keys,
        },
    )
    kafka = {"tls": True, "auth": {"mechanism": "AWS_MSK_IAM", "region": region}}
    options = client_options(Config.model_validate({"name": "n", "kafka": kafka}).kafka)
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    return options["sasl_oauth_token_provider"]


async def test_msk_gets_a_request_that_is_signed_for_its_region(monkeypatch, tmp_path):
    keys = {"AWS_ACCESS_KEY_ID": "FAKEKEY", "AWS_SECRET_ACCESS_KEY": "fake"}
    token = await iam_tokens(monkeypatch, tmp_path, "eu-west-2", **keys).token()

    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    key, _, region, service, _ = query["X-Amz-Credential"][0].split("/")
    assert (key, region, service) == ("FAKEKEY", "eu-west-2", "kafka-cluster")
    assert query["Action"] == ["kafka-cluster:Connect"]


async def test_half_of_aws_credentials_are_a_clear_error(monkeypatch, tmp_path):
    tokens = iam_tokens(monkeypatch, tmp_path, "eu-west-3", AWS_ACCESS_KEY_ID="FAKEKEY")
    with pytest.raises(NoToken, match=r"cannot be used \(Partial credentials.*AWS_PROFILE"):
        await tokens.token()


@pytest.mark.parametrize(
    ("auth", "said"),
    [
        ({"username": "u"}, "'password' is missing"),
        (OAUTH, "'client_secret' is missing"),
        (OAUTH | {"mechanism": "PLAIN"}, "`client_id` does nothing with PLAIN.* to OAUTHBEARER"),
        (OAUTH | {"client_secret": "s", "password": "p"}, "`password` does nothing"),
        (OAUTH | {"client_secret": "s", "extensions": {"a-b": "c"}}, "no extension named 'a-b'"),
        (OAUTH | {"client_secret": "s", "extensions": {"a": "\x01"}}, "printable ASCII"),
        (OAUTH | {"client_secret": "s", "token_url": "http://login.invalid/"}, "write https://"),
        ({"mechanism": "AWS_MSK_IAM", "region": "r"}, "add `tls: true`"),
    ],
)
def test_a_login_that_could_not_work_is_refused(tmp_path, auth, said):
    file = write_yaml(tmp_path / "h.yaml", {"name": "n", "kafka": {"auth": auth}})
    with pytest.raises(ConfigError, match=said):
        load_config(file, Role.CLIENT)


def test_only_a_process_that_connects_needs_the_logins_variables(tmp_path):
    auth = OAUTH | {"token_url": "${URL}", "client_secret": "${SECRET}"}
    file = write_yaml(tmp_path / "h.yaml", {"name": "n", "kafka": {"auth": auth}})
    assert load_config(file, Role.OFFLINE, {}).config.name == "n"
    with pytest.raises(ConfigError, match="SECRET is not set"):
        load_config(file, Role.CLIENT, {})
