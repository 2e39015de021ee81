"""What reaches Kafka of a request's query and headers, and of a publication's properties."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support import free_port, wait_for

SECRET = "hunter2hunter2hunter2"
VAN = {"from": "s", "key": "id", "time": "timestamp", "fields": {"id": "str", "lat": "float"}}


def post(port, path, body=b"", headers=None):
    request = Request(f"http://127.0.0.1:{port}{path}", body, headers or {}, method="POST")
    with build_opener(ProxyHandler({})).open(request) as reply:
        assert reply.status == 200


def test_s19_a_reading_in_the_query_of_an_empty_post_reaches_its_feed(edge, processes):
    port = free_port()
    it = edge({"s": {"type": "http", "listen": port}}, feeds={"van": VAN}).start()
    post(port, "/")
    post(port, f"/?id=van-7&LAT=10.5&timestamp=1772445600&PASSKEY={SECRET}")
    post(port, f"/?speed=3&PASSKEY={SECRET}&{SECRET}")
    post(port, "/", b"end")
    assert len(it.wait_for_payload(b"end")) == 3
    reading, unread, _ = it.received().messages
    assert "(speed, PASSKEY)" in unread.refused
    assert SECRET not in repr(it.received().shipments)

    (file := it.file.with_name("stored.json")).write_bytes(reading.payload)
    decoded = json.loads(processes.run("decode", "van", file, config=it.file).stdout)
    assert (decoded["key"], decoded["data"]["lat"]) == ("van-7", 10.5)
    assert decoded["time"].startswith("2026-03-02T10:00:00")


def test_s20_no_credential_reaches_kafka_whatever_its_name(edge, mosquitto):
    port = free_port()
    sources = {
        "s": {"type": "http", "listen": port},
        "m": {"type": "mqtt", "url": mosquitto.url, "topics": "t"},
    }
    read = {
        "site": "meta.attributes['http.header.x-site']",
        "fw": "meta.attributes['mqtt.user.fw']",
    }
    it = edge(sources, feeds={"van": VAN | {"from": ["s", "m"], "set": read}}).start()
    headers = dict.fromkeys(("x-aio-key", "x-device-key", "x-anything"), SECRET) | {"X-Site": "n"}
    post(port, f"/api/{SECRET}/up?write_key={SECRET}&PASSKEY={SECRET}&id={SECRET}", b"{}", headers)
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = [("fw", "1.2"), ("k", SECRET)]
    sender = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
    sender.connect(mosquitto.host, mosquitto.port)
    sent = sender.publish("t", b"{}", qos=1, properties=properties)
    wait_for(lambda: sender.loop() == 0 and sent.is_published())
    sender.disconnect()

    posted, published = it.wait_for_messages(2)
    assert SECRET not in repr(it.received().shipments)
    assert posted.attributes["http.header.x-site"] == "n"
    assert published.attributes == {"mqtt.user.fw": "1.2"}
