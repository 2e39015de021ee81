"""Runs the ONNX model of a `model` step. Only such a step imports it, as it loads numpy."""
