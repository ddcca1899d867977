"""Exports a checkpoint as an ONNX graph with a dynamic time axis."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from ..features.extraction import FEATURE_SETS, FINE_BANDS, FINE_STEPS, Arrays
from .checkpoint import ModelFile
from .config import DetectorConfig, NetworkConfig
from .inputs import build_detector_inputs, build_network_inputs
from .torch_runtime import Module, load_module, to_tensors

_SAMPLE_FRAMES = 37  # divides no static dimension, so the time axes are those whose size is a multiple of it


def _build_sample_inputs(config: NetworkConfig | DetectorConfig) -> Arrays:
    """Return random inputs of `_SAMPLE_FRAMES` frames to trace the network with."""
    rng = np.random.default_rng(0)
    bins = FEATURE_SETS[config.feature_set].bins | {"spectrogram": FINE_STEPS * FINE_BANDS}
    subframes = config.subframes if isinstance(config, NetworkConfig) else 1
    features = {name: rng.random((_SAMPLE_FRAMES * subframes, width), np.float32) for name, width in bins.items()}
    if isinstance(config, NetworkConfig):
        return build_network_inputs(features, config)
    return build_detector_inputs(features, config)


def _export_module(module: Module) -> bytes:
    """Return the serialised ONNX model of `module`."""
    inputs = to_tensors(_build_sample_inputs(module.config), torch.device("cpu"))
    n_frames = torch.export.Dim("frames", min=3)
    dynamic_shapes = {
        name: {
            axis: n_frames if size == _SAMPLE_FRAMES else size // _SAMPLE_FRAMES * n_frames
            for axis, size in enumerate(tensor.shape)
            if size % _SAMPLE_FRAMES == 0
        }
        for name, tensor in inputs.items()
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module,
            (),
            kwargs={"inputs": inputs},
            dynamic_shapes={"inputs": dynamic_shapes},
            input_names=list(inputs),
            output_names=list(module(inputs)),
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()


def _strip_metadata(path: Path) -> None:
    """Remove inferred shapes, and the stack traces, which contain the exporting computer's paths."""
    model: Any = onnx.load(path)
    graph = model.graph
    for message in (model, graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        message.ClearField("metadata_props")
    graph.ClearField("value_info")
    onnx.helper.strip_doc_string(model)
    onnx.save(model, path)


def write_graph(checkpoint: ModelFile, path: Path) -> None:
    """Write the network as an ONNX graph whose inputs and outputs have the same names as the torch module's."""
    # Creating a session applies the CPU-independent optimisations and saves the result, which shortens each load.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(_export_module(load_module(checkpoint)), options)
    _strip_metadata(path)
