"""Devices' clocks, and what is done when one steps back."""
