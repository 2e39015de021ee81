from datetime import timedelta

from app.plugin import app

DECADE = timedelta(days=3650)

totals = app.Table("totals", default=int)
counts = app.Table("counts", default=int).tumbling(DECADE, expires=DECADE)
numbered = app.topic("stored-v2.numbered")


@app.agent(app.feed("fridge"))
async def number(fridges):
    async for fridge in fridges:
        totals[fridge.id] += 1
        counts[fridge.id] += 1
        count = min(totals[fridge.id], counts[fridge.id].current())
        await numbered.send(key=fridge.id, value={"n": fridge.n, "count": count})
