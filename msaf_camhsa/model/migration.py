"""Migrates model files of the released formats 1 and 5 to the current format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

# The names of format 5 and their replacements: fields of every configuration, and components of the weights' names.
_RENAMED_KEYS = {
    "features": "feature_set",
    "streams": "input_names",
    "classes": "max_classes",
    "starts_as_similarity": "has_similarity_init",
    "starts_as_stripes": "has_diagonal_init",
    "em_start": "em_init",
    "embedding_length": "embedding_norm",
    "voice_dilations": "vocal_dilations",
    "voice_bias": "vocal_bias",
    "starting_means": "initial_means",
    "widen_views": "conv_views",
    "join_changes": "change_projection",
    "voice_stack": "vocal_stack",
    "shortest_seconds": "min_seconds",
    "length_weight": "duration_weight",
    "length_spread": "duration_log_std",
    "phrase_share": "phrase_weight",
    "farthest_snap": "max_snap_seconds",
    "start_snap": "start_snap_seconds",
    "snap_reach": "snap_radius",
    "start_radii": "initial_radii",
    "breath_seconds": "vocal_smoothing_seconds",
    "sung_share": "min_vocal_ratio",
    "edge_share": "edge_ratio",
    "voice_weight": "vocal_weight",
    "high_point_weight": "instrumental_loudness_weight",
    "loudness_spread": "loudness_std_floor",
    "most_loudness": "max_loudness_score",
    "shortest_songs": "min_song_seconds",
    "most_shared": "split_thresholds",
    "same_music": "link_threshold",
    "least_logit": "min_logit",
    "clear_share": "min_peak_ratio",
    "judged_beats": "salience_window",
    "fewest_beats": "min_run_beats",
    "least_salience": "min_salience",
    "least_excess": "min_salience_excess",
    "most_wobble": "max_interbeat_deviation",
    "longest_bridge": "max_gap_beats",
    "grid_share": "min_grid_ratio",
    "passage_share": "min_passage_grid_ratio",
    "straying_beats": "grid_deviation_window",
    "straying_activation": "grid_deviation_activation",
    "straying_share": "grid_deviation_ratio",
    "faintest_salience": "min_extension_salience",
    "subdivision_shares": "subdivision_ratios",
    "slowest_tempo": "min_tempo",
    "offbeat_share": "min_offbeat_ratio",
    "offbeat_vote": "min_offbeat_vote",
    "fewest_voting_beats": "min_voting_beats",
    "downbeat_doubt": "downbeat_probability_floor",
    "metre_costs": "meter_costs",
    "widen": "conv_in",
    "narrow": "conv_out",
    "place": "positional_embedding",
    "summarise": "summary_projection",
    "joins": "input_projections",
    "functions": "function_head",
    "boundaries": "boundary_heads",
    "embeddings": "embedding_heads",
    "join": "input_projection",
    "voice": "vocal_head",
    "beats": "beat_head",
}


def _rename_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _RENAMED_KEYS.get(name, name): _rename_fields(value) if isinstance(value, dict) else value
        for name, value in fields.items()
    }


def _rename_weight(name: str) -> str:
    first, *others = name.split(".")
    # "front_ends.voice" and "joins.voice" are named after the input, which keeps its name.
    return ".".join(
        [
            _RENAMED_KEYS.get(first, first),
            *(part if part == "voice" else _RENAMED_KEYS.get(part, part) for part in others),
        ]
    )


def migrate_from_format_1(settings: Mapping[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Return a format 1 network's settings and weights in format 5.

    Format 1 had three fixed views, which shared a convolution with the logits, and merged segments by distance.
    """
    settings = dict(settings)
    arrays = dict(arrays)
    postprocess = dict(settings.pop("decoding"))
    postprocess["start_radii"] = postprocess.pop("merge_distances")
    settings["postprocess"] = postprocess
    settings["em_start"] = settings["em_start"].replace("farthest", "densest")
    if settings.pop("ready_made_maps"):
        settings["views"] = ["chroma", "intervals", "mel"]
        settings["view_kernel"] = settings["map_kernels"][0]
        settings["repeat_spans"] = [8, 32]
        for name in [name for name in arrays if name.endswith(".widen.weight")]:
            logit_weights, view_weights = np.split(arrays[name], [settings["heads"]], axis=1)
            arrays[name] = logit_weights
            arrays[name.replace("widen", "widen_views")] = view_weights
    return settings, arrays


def migrate_from_format_5(settings: Mapping[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Return the settings and weights of a format 5 network or detector under their current names."""
    settings = _rename_fields(settings)
    postprocess = settings["postprocess"]
    if "split_thresholds" in postprocess:  # the third was for songs without a gap between them
        postprocess["split_thresholds"] = postprocess["split_thresholds"][:2]
    postprocess.pop("vocal_weight", None)  # it weighed a rule that the section-level model has replaced
    return settings, {_rename_weight(name): array for name, array in arrays.items()}
