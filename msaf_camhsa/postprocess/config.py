"""The settings that turn a structure network's predictions into segments, which its checkpoint stores."""

from dataclasses import dataclass

from ..model.checkpoint import ModelFile, build_config


@dataclass(frozen=True)
class PostprocessConfig:
    """Pairs hold the value for sections, then for phrases, unless they say otherwise."""

    decoder: str = "joint"
    thresholds: tuple[float, float] = (0.45, 0.45)  # the activation that a boundary needs
    class_change_weight: float = 0.02  # activation per second of a section that a split moves to a better class
    solo_threshold: float = 0.75  # the activation between two instrumental sections with one label, in a sung song
    snap_radius: float = 0.7  # seconds that a boundary may move to a beat other than its nearest
    downbeat_preference: float = 4.0  # the ratio of activations at which a beat takes a boundary from a downbeat
    initial_radii: tuple[float, float] = (0.5, 0.4)  # cosine distance within which frames start as one component
    floor_scale: float = 1.0  # of the variance floor that the network was trained with
    vocal_weight: float = 1.5  # logits for a sung function where there are vocals, and against it where there are none
    loudness_weights: tuple[float, float] = (0.5, 4.0)  # logits for a loud chorus: in a sung song, and in an unsung one
    calibration: tuple[float, float] = (1.0, 0.0)  # slope and offset on the logit of a function's probability
    # The recurrence score below which a gap separates two songs: for a gap of 1.5 s or more, and for a shorter one.
    split_thresholds: tuple[float, float] = (0.57, 0.57)
    link_threshold: float = 0.4  # the correlation above which segments of two songs are repeats
    median_seconds: float = 16.0  # the running median of the decoder "peaks"
    stay_probability: float = 0.999  # of a class from one frame to the next, for the decoder "viterbi"


def load_postprocess_config(network: ModelFile) -> PostprocessConfig:
    return build_config(PostprocessConfig, network.settings["postprocess"])
