"""Faust as plugins use it, on top of `agents.runtime`: events, streams, windows and the rest.

All plugins' agents run in one stage. `app.py` puts it together, and `agent.py` has an event's way.
"""

STAGE = "plugins"
