"""The network, data and hyperparameters of every model that we train."""

from dataclasses import dataclass, field, replace

from ..errors import InputError
from ..features.extraction import FEATURE_SETS
from ..model.checkpoint import ModelFile, load_detector_config, load_network_config
from ..model.config import DetectorConfig, NetworkConfig
from ..postprocess.config import PostprocessConfig
from .losses import LossWeights


@dataclass(frozen=True)
class SamplingConfig:
    """How a collection is used: `takes` renderings of at most `limit` tracks, sampled with a total `weight`.

    A collection with weight 0 is only mixed into other examples, or only validated on.
    """

    takes: int
    weight: float
    limit: int | None = None


@dataclass(frozen=True)
class Preset:
    network: NetworkConfig | DetectorConfig
    sampling: dict[str, SamplingConfig]
    losses: LossWeights = field(default_factory=LossWeights)
    augmentation: str = "pitch"
    boundary_std: float = 0.0  # input frames
    steps: int = 200
    tracks_per_step: int = 2
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    max_excerpt_frames: int = 512  # input frames
    postprocess: PostprocessConfig = field(
        default_factory=PostprocessConfig
    )  # where a structure network's search starts


_DEFAULT = Preset(
    NetworkConfig(
        feature_set="chroma-mel",
        input_names=("chroma", "mel", "voice"),
        subframes=7,
        is_key_invariant=True,
        width=96,
        heads=4,
        layers=3,
        map_kernels=(3, 1),
        views=("chroma", "intervals", "mel", "formants"),
        has_relative_summaries=True,
        dilations=(1, 2, 5, 13, 32),
        max_classes=(12, 24),
        embedding_size=32,
        embedding_norm=3.0,
        em_init="densest",
        has_functions=True,
    ),
    {
        "billboard": SamplingConfig(1, 20),
        "billboard_leadsheets": SamplingConfig(1, 22),
        "billboard_midi": SamplingConfig(2, 8),
        "beatles_midi": SamplingConfig(1, 7),
        "live_bands": SamplingConfig(1, 13, limit=400),
        "instrumental_bands": SamplingConfig(1, 7, limit=260),
        "pop909": SamplingConfig(1, 11, limit=500),
        "folk": SamplingConfig(1, 5),
        "sonatas": SamplingConfig(2, 3.5),
        "symphonies": SamplingConfig(2, 1),
        "recording_loops": SamplingConfig(1, 6),
        "module_loops": SamplingConfig(1, 2),
        "midi_loops": SamplingConfig(1, 2),
        "dance_loops": SamplingConfig(1, 3.5),
    },
    LossWeights(0.05, 8, 0.3, cluster_entropy=0.3, cluster_dice=0.2, pairs=1.5, function=1, fine_level=0.5),
    augmentation="varied",
    boundary_std=3.0,
    steps=9000,
    tracks_per_step=4,
    learning_rate=5e-3,
    weight_decay=0.06,
    max_excerpt_frames=2800,
)
_DETECTOR = Preset(
    DetectorConfig(context_dilations=(2, 4, 8, 16, 32)),
    {
        "billboard_leadsheets": SamplingConfig(1, 11),
        "billboard_midi": SamplingConfig(2, 10),
        "beatles_midi": SamplingConfig(1, 6),
        "live_bands": SamplingConfig(1, 6, limit=400),
        "instrumental_bands": SamplingConfig(1, 8, limit=260),
        "pop909": SamplingConfig(1, 3, limit=150),
        "folk": SamplingConfig(1, 3),
        "sonatas": SamplingConfig(1, 2),
        "symphonies": SamplingConfig(1, 1.5),
        "module_loops": SamplingConfig(1, 3),
        "midi_loops": SamplingConfig(1, 2),
        "dance_loops": SamplingConfig(1, 6),
        "syncopated_loops": SamplingConfig(1, 9),
        "modules": SamplingConfig(1, 7),
        "game_recordings": SamplingConfig(1, 27),
        "sung_recordings": SamplingConfig(1, 1.5),
        "real_songs": SamplingConfig(10, 11),
        "real_vocals": SamplingConfig(6, 1.5),
        "solo_voices": SamplingConfig(1, 0.5),
        "solo_instruments": SamplingConfig(1, 1),
        "guitar_recordings": SamplingConfig(1, 0),
        "non_music": SamplingConfig(1, 7),
        "crowd_noise": SamplingConfig(1, 0),
        "speech": SamplingConfig(1, 0),
        "rubato": SamplingConfig(1, 0),
    },
    steps=24000,
    tracks_per_step=32,
    learning_rate=5e-3,
    max_excerpt_frames=224,
)
_LITERAL = Preset(
    NetworkConfig(variance_floor=0.1),
    {
        "beatles_midi": SamplingConfig(2, 5),
        "billboard_midi": SamplingConfig(2, 4),
        "billboard_leadsheets": SamplingConfig(1, 4),
        "pop909": SamplingConfig(1, 2, limit=200),
    },
    postprocess=PostprocessConfig("peaks", (0.4, 0.3)),
)
# docs/paper.md gives the reason for each of these readings.
_PAPER = replace(
    _LITERAL,
    network=NetworkConfig(
        front_dilations=(1, 2, 4, 8),
        dropout=0.0,
        embedding_norm=3.0,
        has_lags=True,
        is_centred=True,
        is_standardised=True,
        has_similarity_init=True,
        has_diagonal_init=True,
    ),
    postprocess=PostprocessConfig("peaks", (0.15, 0.15)),
    losses=LossWeights(0.3, boundary_entropy=8, cluster_entropy=0.3, cluster_dice=0.3, pairs=1.5, repeats=0.5),
    augmentation="varied",
    boundary_std=0.8,
    steps=12000,
    tracks_per_step=4,
    learning_rate=5e-3,
    max_excerpt_frames=279,
)


def _derive_preset(base: Preset, losses: dict[str, float] | None = None, **network: object) -> Preset:
    """Return `base` with other loss weights and other fields of its network."""
    return replace(base, network=replace(base.network, **network), losses=replace(base.losses, **losses or {}))  # type: ignore[arg-type]


PRESETS = {
    "default": _DEFAULT,
    "detector": _DETECTOR,
    "spectnt": _derive_preset(_DEFAULT, encoder="spectnt", layers=2, width=64, has_similarity_init=True),
    "paper": _PAPER,
    "paper-literal": _LITERAL,
    "paper-1600hz": _derive_preset(_PAPER, feature_set="paper-1600hz"),
    "paper-spectnt": _derive_preset(_PAPER, encoder="spectnt"),
    "paper-no-repeat-loss": _derive_preset(_PAPER, {"repeats": 0}),
    "paper-no-feature-loss": _derive_preset(_PAPER, {"feature": 0, "pairs": 0}),
    "paper-no-boundary-dice": _derive_preset(_PAPER, {"boundary_dice": 0}),
    "paper-no-cluster-dice": _derive_preset(_PAPER, {"cluster_dice": 0}),
    "paper-no-tempogram": _derive_preset(_PAPER, input_names=("chroma", "mel")),
    "paper-mel-only": _derive_preset(_PAPER, input_names=("mel",)),
    "paper-no-boundaries": replace(
        _derive_preset(_PAPER, has_boundaries=False), postprocess=PostprocessConfig("viterbi")
    ),
}


def get_preset(name: str, start: ModelFile | None = None) -> Preset:
    """Return the preset called `name`, with the network of the checkpoint `start` if there is one."""
    if name not in PRESETS:
        raise InputError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    preset = PRESETS[name]
    if not start:
        return preset
    network = load_network_config(start) if start.kind == "network" else load_detector_config(start)
    if (
        type(network) is not type(preset.network)
        or FEATURE_SETS[network.feature_set].hop != FEATURE_SETS[preset.network.feature_set].hop
    ):
        suitable_name = (
            "detector" if start.kind == "detector" else "paper" if "paper" in network.feature_set else "default"
        )
        raise InputError(f"{start.path}: cannot be trained by the preset {name}; choose --preset {suitable_name}")
    return replace(preset, network=network)
