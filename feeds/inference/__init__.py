"""Runs the ONNX model of a `model` step. Only such a step imports it, as it loads numpy."""

import os

# ONNX Runtime reports to its makers over the internet, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
