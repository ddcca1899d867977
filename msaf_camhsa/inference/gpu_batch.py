"""Prepares the process that owns the GPU during a batch."""

import functools

import numpy as np

from ..audio.source import Audio
from ..model.device import build_server_config, is_gpu_device
from ..settings import Settings
from ..utils.device_server import ServerConfig
from .pipeline import build_pipeline
from .track_cache import TrackCache

_WARM_UP_SAMPLE_RATE = 11025
_WARM_UP_SECONDS = 10


def _warm_up_device(device: str) -> None:
    """Run every stage once on noise, since CUDA loads each library and kernel at its first use."""
    noise = np.random.default_rng(0).standard_normal(_WARM_UP_SECONDS * _WARM_UP_SAMPLE_RATE, np.float32)
    TrackCache(Audio(noise, _WARM_UP_SAMPLE_RATE)).get_predictions(build_pipeline(Settings(device=device), "camhsa"))


def configure_gpu_server(device: object) -> ServerConfig | None:
    """Return `run_batch`'s `gpu_server` for the `device` setting, or None if that is not a GPU."""
    if not is_gpu_device(device):
        return None
    return build_server_config(str(device), functools.partial(_warm_up_device, str(device)))
