import asyncio
import json
import logging
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import web
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

from agents.route.registry import register_feeds
from app.dashboard.api.registry import routes
from models.faults import UserError
from models.times import to_datetime
from tests.support import eventually
from tests.support.apicurio import apicurio  # noqa: F401
from tests.support.routing import T0, Routing
from tests.support.serving import serving

DATA = {"id": "a", "at": to_datetime(T0), "temp": 4.5}


@pytest.fixture
def project(kafka, name):
    def build(url=None, temp="float"):
        return Routing(f"""
            name: {name}
            kafka: {{servers: "{kafka}"}}
            registry: {json.dumps({"url": url})}
            feeds:
              fridge: {{from: line, fields: {{id: str, at: time, temp: {temp}}}}}
              hidden: {{from: fridge, topic: false}}
        """)

    return build


async def register(project):
    return await register_feeds(project.config, project.feeds)


async def read_with_confluent(url, topic, record):
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": url}))
    context = SerializationContext(topic, MessageField.VALUE)
    return await asyncio.to_thread(deserialize, record, context)


async def test_confluents_deserializer_reads_through_the_built_in_registry(project, name):
    async with serving(*routes(project().config)) as url:
        writers = await register(project())
        assert list(writers) == ["fridge"]
        old = writers["fridge"](one(DATA), 1)[0]
        assert await read_with_confluent(f"{url}/registry", f"{name}.feed.fridge", old) == DATA

        new = (await register(project(temp="str")))["fridge"](one(DATA | {"temp": "cold"}), 1)[0]
        assert (await register(project()))["fridge"](one(DATA), 1)[0] == old
        assert (await read_with_confluent(f"{url}/registry", "any", new))["temp"] == "cold"

        def browse():
            client = SchemaRegistryClient({"url": f"{url}/registry"})
            (subject,) = client.get_subjects()
            assert (subject, client.get_versions(subject)) == (f"{name}.feed.fridge-value", [1, 2])
            first, latest = client.get_version(subject, 1), client.get_latest_version(subject)
            ids = [int.from_bytes(record[1:5]) for record in (old, new)]
            assert [first.schema_id, latest.schema_id] == ids
            client.clear_caches()
            assert client.lookup_schema(subject, first.schema).version == 1
            with pytest.raises(SchemaRegistryError) as unknown:
                client.get_schema(1)
            assert unknown.value.error_code == 40403
            with pytest.raises(SchemaRegistryError, match="read-only"):
                client.register_schema(subject, Schema('"string"', "AVRO"))

        await asyncio.to_thread(browse)


async def test_confluents_deserializer_reads_through_apicurio(project, name, apicurio):  # noqa: F811
    record = (await register(project(apicurio)))["fridge"](one(DATA), 1)[0]
    assert (await register(project(apicurio)))["fridge"](one(DATA), 1)[0] == record
    assert await read_with_confluent(apicurio, f"{name}.feed.fridge", record) == DATA


async def test_an_incompatible_schema_says_what_to_do(project, name, apicurio):  # noqa: F811
    await register(project(apicurio))
    setting = f"{apicurio}/config/{name}.feed.fridge-value"
    async with aiohttp.request("PUT", setting, json={"compatibility": "BACKWARD"}) as response:
        response.raise_for_status()
    with pytest.raises(UserError, match=r"'fridge' is not compatible.*new `topic`"):
        await register(project(apicurio, temp="bool"))


async def test_an_outage_blocks_until_it_is_over(project, apicurio, proxy, caplog):  # noqa: F811
    direct = urlsplit(apicurio)
    link = proxy(direct.netloc)
    link.cut()
    url = f"http://user:s3cret@{link.address}{direct.path}"
    registering = asyncio.create_task(register(project(url)))
    await eventually(lambda: "cannot reach the registry" in caplog.text)
    assert not registering.done()
    link.mend()
    assert "fridge" in await registering
    assert "s3cret" not in caplog.text


async def test_a_proxys_error_page_is_an_outage_and_a_wrong_password_is_not(project, caplog):
    caplog.set_level(logging.WARNING)
    logins = []

    async def answer(request):
        logins.append(aiohttp.BasicAuth.decode(request.headers["Authorization"]).password)
        return web.Response(status=502 if len(logins) == 1 else 401, text="<html>")

    async with serving(web.post("/{rest:.*}", answer)) as url:
        with pytest.raises(UserError, match=r"401.*password") as raised:
            await register(project(url.replace("//", "//me:p%40ss@")))
    assert logins == ["p@ss", "p@ss"]
    assert "answers 502" in caplog.text and "p%40ss" not in str(raised.value)


@pytest.mark.parametrize("path", ["", "/apis/ccompat/v6"])
async def test_an_address_that_current_apicurio_lacks_is_told_of_v7(project, path):
    async with serving() as url:
        with pytest.raises(UserError, match=r"answers 404.*/apis/ccompat/v7"):
            await register(project(url + path))


def one(data):
    return {name: [value] for name, value in data.items()}
