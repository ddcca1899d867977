"""The beat decoder's settings, which the detector's checkpoint stores."""

from dataclasses import dataclass
from math import log

from ...model.checkpoint import ModelFile, build_config


@dataclass(frozen=True)
class BeatConfig:
    """How the detector's logits become beats and bars. The defaults are the pretrained detector's values."""

    # The song's tempo level. These weigh against periodicities, which are at most about 1.
    tempo_prior_bpm: float = 135.0
    tempo_prior_weight: float = 0.25  # per squared octave between a tempo and `tempo_prior_bpm`
    subdivision_penalty: float = 0.3  # times the periodicity at half the period
    bar_periodicity_weight: float = 0.2  # times the periodicity of the downbeats at three or four periods
    # The beat path. Costs are in units of activation, which is at most 1 for a beat and 1 more for a downbeat.
    tempo_deviation_cost: float = 1.0  # per beat and squared octave between its tempo and the song's
    tempo_drift_cost: float = 30.0  # per unit of relative change between consecutive inter-beat intervals
    tempo_jump_cost: float = 5.0  # of any other change of tempo or phase
    # Where there is a pulse. These are in units of beat salience, which is at most 1.
    salience_threshold: float = 0.2
    irregularity_weight: float = 1.0  # per unit of relative change between consecutive inter-beat intervals
    run_cost_scale: float = 1.1  # see `compute_run_cost`
    grid_loss_tolerance: float = 0.2  # ratio of the tracked beats' activation that a constant grid may miss
    # The off-beats replace the beats if their relative downbeat activation times their lead in the vote exceeds this.
    offbeat_vote_threshold: float = 0.15
    # Bars. Costs are in nats.
    downbeat_smoothing: float = 0.1  # bounds the probability that a beat is a downbeat away from 0 and 1
    boundary_downbeat_weight: float = 14.0  # times the boundary activation, at its peaks
    irregular_bar_cost: float = 15.0  # of an incomplete bar or a change of meter; a half bar costs half
    rare_meter_bar_cost: float = 0.5  # per bar of other than 3 or 4 beats

    def compute_run_cost(self, n_beats: int) -> float:
        """Return the summed score that a run among `n_beats` needs. That of the best chance run is logarithmic."""
        return self.run_cost_scale * log(n_beats)


def load_beat_config(detector: ModelFile) -> BeatConfig:
    return build_config(BeatConfig, detector.settings["postprocess"])
