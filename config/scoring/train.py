"""Learns how much a healthy pump shakes at each load, from CSV that `headwater query` prints.

It needs `pip install scikit-learn skl2onnx`. Its argument is the ONNX file to write.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression

INPUTS, TARGET = ["amps"], "vibration"  # The step's `input` lists the same, in the same order.

rows = [row for row in csv.DictReader(sys.stdin) if all(row[it] for it in (*INPUTS, TARGET))]
if not rows:
    sys.exit("the query gave no readings")
inputs = np.array([[row[name] for name in INPUTS] for row in rows], np.float32)
target = np.array([row[TARGET] for row in rows], np.float32)

regressor = LinearRegression().fit(inputs, target)
model = to_onnx(regressor, inputs[:1], name="healthy", target_opset=17)
Path(sys.argv[1]).write_bytes(model.SerializeToString())
error = np.std(target - regressor.predict(inputs))
print(f"trained on {len(rows)} readings; its usual error is {error:.2f}")
