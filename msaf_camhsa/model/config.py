"""The configuration of each network, as its checkpoint stores it."""

from dataclasses import dataclass

from ..features.extraction import FEATURE_SETS
from ..structure import FUNCTIONS

# The classes of the function head. Its "silence" stands for non-music too.
FUNCTION_CLASSES = tuple(function for function in FUNCTIONS if function != "non-music")


@dataclass(frozen=True)
class NetworkConfig:
    """A structure network. The defaults are the paper's (Chen & Yoshii 2025, section V-B)."""

    feature_set: str = "paper"
    input_names: tuple[str, ...] = ("chroma", "mel", "tempogram")
    subframes: int = 1  # input frames per network frame; boundaries keep the inputs' resolution
    is_key_invariant: bool = False  # chroma features are pooled over the twelve transpositions
    encoder: str = "camhsa"
    width: int = 80
    heads: int = 8
    layers: int = 2
    map_kernels: tuple[int, int] = (5, 5)
    views: tuple[str, ...] = ()  # the self-similarity maps that are convolved with the attention logits
    view_kernel: int = 1  # kernel size of the convolution over those maps
    repeat_spans: tuple[int, int] = (6, 24)  # network frames over which the maps measure a repeat
    has_relative_summaries: bool = False  # the maps' row summaries are also input minus their mean over the song
    has_similarity_init: bool = False  # attention keys are initialised to the queries' weights
    has_lags: bool = False  # relative positions are added to the attention's values as well as its keys
    is_centred: bool = False  # the song's mean is subtracted from the front ends' features
    is_standardised: bool = False  # each input, and each front end's features, have unit variance over the song
    has_diagonal_init: bool = False  # the convolutions over the attention maps are initialised as diagonal filters
    dilations: tuple[int, ...] = ()  # of the temporal convolutions around each encoder layer
    front_dilations: tuple[int, ...] = ()  # of the temporal convolutions that end the CNN of eq. 11
    dropout: float = 0.1
    max_classes: tuple[int, ...] = (7, 18)  # mixture components for sections, then for phrases
    embedding_size: int | None = None  # None clusters the encoder's output itself
    embedding_norm: float | None = None
    em_steps: int = 10
    em_init: str = "normal"  # or "densest"
    variance_floor: float = 1.0
    has_boundaries: bool = True
    has_functions: bool = False

    @property
    def frame_seconds(self) -> float:
        """The period of the network's frames."""
        return self.subframes * FEATURE_SETS[self.feature_set].frame_seconds


@dataclass(frozen=True)
class DetectorConfig:
    """The network that detects beats, downbeats, vocals and non-music in the fine spectrogram."""

    feature_set: str = "chroma-mel"
    channels: tuple[int, ...] = (16, 32, 32)
    width: int = 64
    vocal_dilations: tuple[int, ...] = (1, 2, 4, 8, 16)
    beat_dilations: tuple[int, ...] = (32, 3, 9, 27, 54)
    context_dilations: tuple[int, ...] = ()  # of a stack at half the frame rate, which also reads the level
    dropout: float = 0.0
    vocal_bias: float = 0.0  # added to the vocal logit
    non_music_bias: float = 0.0  # added to the non-music logit

    @property
    def has_non_music(self) -> bool:
        """Whether it has the non-music output, which needs the context stack."""
        return bool(self.context_dilations)
