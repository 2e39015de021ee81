"""A worker closes a plugin's windows on a feed that has gone quiet."""

from tests.support import wait_for

COUNTER = """
    from app.plugin import app

    out = app.topic(f"{app.conf.id}.out")

    def publish(key, count):
        out.send_soon(value=f"{key[0]} {count}")

    counts = app.Table("counts", default=int, on_window_close=publish).tumbling(1, expires=1)

    @app.agent(app.feed("fridge"))
    async def count(fridges):
        async for key, _ in fridges.items():
            counts[key] += 1
"""


def test_heartbeats_alone_close_the_last_windows(with_plugin, processes, follow, send, name, web):
    config = with_plugin(COUNTER, edge={"heartbeat": "200ms"})
    send(("a", 0, 1), ("a", 0, 2), ("b", 0, 3))
    processes.worker(config).wait_ready(web)
    out = follow(f"{name}.out")

    wait_for(lambda: sorted(out.json()) == ["a 2", "b 1"])
