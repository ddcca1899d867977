"""The networks, the mixture, checkpoints and runtimes."""

import os

# ONNX Runtime reads this once, when it loads, and only this package imports it. Its API call for the same purpose
# comes after the first event has been sent. Worker processes inherit the variable.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
