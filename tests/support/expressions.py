"""Runs a checked expression on data alone."""

from models.readings import NO_META, Reading


def as_reading(data, time=0):
    return Reading("f", "k", time, data, NO_META)


def of_data(expression):
    return lambda data: expression.function(as_reading(data))
