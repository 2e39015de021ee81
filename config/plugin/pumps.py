"""Scores pumps with a model of a healthy one. Put your own model behind `wear`."""

import json
import math
from pathlib import Path

from app.plugin import app, function

# Loaded once. For an ONNX model you need no plugin: see the example `scoring`.
MODEL = json.loads(Path(__file__).with_name("model.json").read_text())
ODD_SCORE = 6


@function
def wear(amps: float, vibration: float, temp: float) -> float:
    """How many deviations a reading lies from what this load should give."""

    def deviations(name: str, value: float) -> float:
        line = MODEL[name]
        return (value - line["at_rest"] - line["per_amp"] * amps) / line["deviation"]

    return round(math.hypot(deviations("vibration", vibration), deviations("temp", temp)), 1)


odd_readings = app.Table("odd-readings", default=int)
totals = app.topic(f"{app.conf.id}.odd-totals")


# The table, the send and the offset commit together, so a crash counts nothing twice.
@app.agent(app.feed("pump"))
async def count_odd_readings(pumps):
    async for pump in pumps:
        if pump.score is not None and pump.score > ODD_SCORE:
            odd_readings[pump.id] += 1
            await totals.send(key=pump.id, value={"pump": pump.id, "odd": odd_readings[pump.id]})
