from app.plugin import app

counts = app.Table("counts", default=int)
numbered = app.topic("stored-v1.numbered")


@app.agent(app.feed("fridge"))
async def number(fridges):
    async for fridge in fridges:
        counts[fridge.id] += 1
        await numbered.send(key=fridge.id, value={"n": fridge.n, "count": counts[fridge.id]})
