"""A whole training run: the loop, its validation, the search for the post-processing settings, and the checkpoint."""

import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..evaluation.tables import get_song_name
from ..model.checkpoint import ModelFile, load_detector_config, load_network_config, read_model, write_checkpoint
from ..model.config import DetectorConfig
from ..model.torch_runtime import Module, get_weights
from ..postprocess.beats.config import BeatConfig, load_beat_config
from ..postprocess.config import PostprocessConfig, load_postprocess_config
from .albums import Albums
from .beat_tuning import score_beat_grids, tune_beats
from .detector_tuning import score_detections, tune_biases
from .examples import Example
from .loop import Trainer, fit_network
from .presets import Preset
from .search import MIN_TUNING_TRACKS, sum_scores
from .self_training import generate_pseudo_labels
from .tuning import tune_network, tune_song_splitting
from .validation import Scores, pair_with_pretrained, predict_examples, score_structures

_N_VALIDATIONS = 5
_MIN_VALIDATION_INTERVAL_STEPS = 200

# Called after each step with its number, its loss, and the validation scores if they were measured.
Report = Callable[[int, float, Scores], None]


@dataclass(frozen=True)
class Outcome:
    """Scores on `n_scored` examples before a run, if it started from a checkpoint, and after it."""

    before: Scores
    after: Scores
    n_scored: int

    @property
    def is_worse(self) -> bool:
        return bool(self.before) and sum_scores(self.after) < sum_scores(self.before)


def validate_model(checkpoint: ModelFile, examples: Sequence[Example], device: str | None) -> Scores:
    """Score a checkpoint of either kind with its stored settings, together with the other pretrained model."""
    tracks = predict_examples(pair_with_pretrained(checkpoint, device), examples)
    if checkpoint.kind == "network":
        return score_structures(tracks, load_postprocess_config(checkpoint))
    config = load_detector_config(checkpoint)
    return score_detections(tracks, config, config) | score_beat_grids(tracks, load_beat_config(checkpoint))


def tune_model(checkpoint: ModelFile, examples: Sequence[Example], output: Path, device: str | None) -> None:
    """Write a checkpoint of either kind to `output`, with its post-processing settings searched on `examples`."""
    tracks = predict_examples(pair_with_pretrained(checkpoint, device), examples)
    if checkpoint.kind == "network":
        postprocess = tune_network(tracks, load_postprocess_config(checkpoint))
        postprocess = tune_song_splitting(Albums(examples), postprocess)
        write_checkpoint(output, load_network_config(checkpoint), postprocess, checkpoint.arrays)
    else:
        config = tune_biases(tracks, load_detector_config(checkpoint))
        write_checkpoint(output, config, tune_beats(tracks, load_beat_config(checkpoint)), checkpoint.arrays)


def split_tuning_examples(held_out: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Split by song into examples that tune and examples that are scored. Too few to tune on are all scored."""
    songs = sorted(
        {get_song_name(example.name) for example in held_out},
        key=lambda song: zlib.adler32(song.encode(errors="replace")),
    )
    tuning_songs = set(songs[1::2]) if len(songs) >= 2 * MIN_TUNING_TRACKS else set()
    tuning = [example for example in held_out if get_song_name(example.name) in tuning_songs]
    return tuning, [example for example in held_out if get_song_name(example.name) not in tuning_songs]


def _get_initial_postprocess(preset: Preset, start: ModelFile | None) -> PostprocessConfig | BeatConfig:
    if isinstance(preset.network, DetectorConfig):
        return load_beat_config(start) if start else BeatConfig()
    return load_postprocess_config(start) if start else preset.postprocess


def train(
    preset: Preset,
    examples: Sequence[Example],
    held_out: Sequence[Example],
    output: Path,
    *,
    tuning: Sequence[Example] | None = None,
    progress: Path | None = None,
    start: ModelFile | None = None,
    device: str | None = None,
    seed: int = 0,
    report: Report = lambda *_: None,
) -> Outcome:
    """Train a network, search its post-processing settings, and write its checkpoint.

    Args:
        preset: The network's configuration and the hyperparameters.
        examples: The training set.
        held_out: The examples to score.
        output: The checkpoint's path.
        tuning: The examples that choose the settings. By default half of `held_out`, which are then not scored.
        progress: Where the state is saved, so that the same call resumes after a kill. By default `<output>.resume`.
        start: A checkpoint to fine-tune. A detector also labels the unlabelled recordings; by default the pretrained
            detector does.
        device: A torch device. By default CUDA, if it is available.
        seed: Seeds the initialisation and every step.
        report: Called after each step.
    """
    state_path = progress or output.with_name(output.name + ".resume")
    if tuning is None:
        tuning, held_out = split_tuning_examples(held_out)
    postprocess = _get_initial_postprocess(preset, start)
    before = validate_model(start, held_out, device) if start else {}
    if isinstance(preset.network, DetectorConfig):
        teacher = pair_with_pretrained(start or read_model("detector", "detector"), device)
        examples = [generate_pseudo_labels(example, teacher) for example in examples]

    def to_checkpoint(module: Module) -> ModelFile:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "checkpoint.safetensors")
            write_checkpoint(path, module.config, postprocess, get_weights(module))
            return read_model(path, "network", "detector")

    def after_step(trainer: Trainer, loss: float) -> None:
        interval = max(preset.steps // _N_VALIDATIONS, _MIN_VALIDATION_INTERVAL_STEPS)
        is_due = trainer.step < preset.steps and trainer.step % interval == 0
        report(trainer.step, loss, validate_model(to_checkpoint(trainer.ema_model), held_out, device) if is_due else {})

    module = fit_network(preset, examples, state_path, start=start, device=device, seed=seed, after_step=after_step)
    if len(tuning) >= MIN_TUNING_TRACKS:
        tune_model(to_checkpoint(module), tuning, output, device)
    else:
        write_checkpoint(output, module.config, postprocess, get_weights(module))
    after = validate_model(read_model(output, "network", "detector"), held_out, device)
    state_path.unlink(missing_ok=True)
    return Outcome(before, after, len(held_out))
