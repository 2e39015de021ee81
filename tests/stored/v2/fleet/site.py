from app.plugin import app

DECADE_S = 3650 * 86_400

notes = app.Table("notes")
pairs = app.topic("fleet-v2.pairs")
noted = app.topic("fleet-v2.noted")


@app.agent(app.feed("fridge"))
async def note(fridges):
    async for fridge in fridges:
        if fridge.n == 1:
            notes[fridge.id] = "cold " * 250_000
        await noted.send(key=fridge.id, value=[fridge.n, len(notes.get(fridge.id, ""))])


@app.agent(app.feed("fridge"))
async def pair(fridges):
    async for two in fridges.filter(lambda it: it.id == "b").take(2, within=DECADE_S):
        await pairs.send(value=[fridge.n for fridge in two])
