"""Loads and checks the plugins of a config. What they themselves import is `app.plugin`."""
