"""What reaches Kafka of a request's query and headers, and of a publication's properties."""

import gzip
import json
from urllib.request import ProxyHandler, Request, build_opener

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support import free_port, wait_for
from tests.support.processes import json_lines

SECRET = "hunter2hunter2hunter2"
VAN = {"from": "s", "key": "id", "time": "timestamp", "fields": {"id": "str", "lat": "float"}}


def post(port, path, body=b"", headers=None, method="POST"):
    request = Request(f"http://127.0.0.1:{port}{path}", body, headers or {}, method=method)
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


def test_f36_a_form_is_kept_as_far_as_its_feed_reads_it_however_it_is_sent(edge, processes):
    port = free_port()
    source = {"type": "http", "listen": port, "methods": ["GET", "POST"]}
    it = edge({"s": source}, feeds={"van": VAN | {"format": "form"}}).start()
    form = f"id=van-7&lat=10.5&timestamp=2026-03-02T11:00:00+01:00&password={SECRET}"
    parts = (each.split("=") for each in form.split("&"))
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    multipart = "".join(part.format(*each) for each in parts).encode()
    is_multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    post(port, "/favicon.ico", None, method="GET")
    post(port, f"/{SECRET}?{form}", None, method="GET")
    post(port, f"/?{form}")
    post(port, "/?id=van-7", form.removeprefix("id=van-7&").encode())
    post(port, "/", multipart + b"--b--\r\n", is_multipart)
    post(port, "/", gzip.compress(form.encode()), {"Content-Encoding": "gzip"})
    post(port, "/", gzip.compress(gzip.compress(multipart + b"--b--\r\n")), is_multipart)
    post(port, "/", gzip.compress(form.encode(), 0)[:-5])
    post(port, "/", multipart, is_multipart)
    post(port, "/", f"PASSKEY={SECRET}".encode())
    *readings, cut, damaged, unread = it.wait_for_messages(9)
    assert ("cut short" in cut.refused, cut.payload) == (True, b"")
    assert "cut short" in damaged.refused and "(PASSKEY)" in unread.refused
    assert SECRET not in repr(it.received().shipments)

    (file := it.file.with_name("stored")).write_bytes(b"\n".join(each.payload for each in readings))
    decoded = json_lines(processes.run("decode", "van", file, config=it.file).stdout)
    assert [(each["key"], each["time"], each["data"]["lat"]) for each in decoded] == [
        ("van-7", "2026-03-02T10:00:00.000Z", 10.5)
    ] * 6
