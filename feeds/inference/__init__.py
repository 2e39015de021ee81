"""Runs the ONNX model of a `model` step. Its modules load numpy, so only such a step imports them."""
