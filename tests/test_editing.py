"""Chorus and preview selection."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from msaf_camhsa import InputError, Segment, Structure, analyze, dumps, load, write_preview


def build_structure(section_fields, vocal_intervals=()):
    """Return sections of 20 s from (function, vocals, loudness), with bars of 2 s."""
    sections = tuple(
        Segment(20.0 * index, 20.0 * index + 20, function, function, vocals=vocals, loudness=loudness)
        for index, (function, vocals, loudness) in enumerate(section_fields)
    )
    beats = tuple(np.arange(0, sections[-1].end, 0.5).tolist())
    return Structure(
        sections[-1].end,
        sections,
        (),
        beats=beats,
        downbeats=beats[::4],
        tempo=120,
        beats_per_bar=4,
        vocal_intervals=vocal_intervals,
    )


def build_sung_structure(vocal_intervals, functions=("verse", "chorus", "verse", "outro")):
    return build_structure([(function, 0.8, None) for function in functions], vocal_intervals)


@pytest.mark.parametrize(
    ("vocal_intervals", "min_start", "max_start"),
    [
        (((5, 17), (19, 30)), 18.4, 18.9),  # a pickup
        (((5, 17), (21.5, 30)), 20, 20),  # a line that starts after the downbeat
        (((5, 20.1), (21, 30)), 20.2, 20.9),  # a verse that ends after the downbeat
        (((5, 17), (18.5, 19.6), (19.8, 30)), 17.9, 18.4),  # a rest within the pickup
        (((5, 13), (14, 30)), 13.4, 13.9),  # a verse's last line that runs into the chorus
        (((5, 30),), 20, 20),  # no breath
    ],
)
def test_preview_starts_in_the_breath_before_the_first_line(vocal_intervals, min_start, max_start):
    start, end = build_sung_structure(vocal_intervals).preview(30)
    assert min_start <= start <= max_start
    assert end - start == pytest.approx(30)


def test_preview_survives_a_round_trip_through_json():
    structure = build_sung_structure(((5, 18.6), (19.1, 30)))
    assert load(dumps(structure, "json").encode()).preview(30) == structure.preview(30) != (20, 50)


@pytest.mark.parametrize("vocal_intervals", ["[[5, 9], [8, 12]]", "[5, 9]", "5"])
def test_load_rejects_malformed_vocal_intervals(vocal_intervals):
    document = f'{{"sections": [{{"start": 0, "end": 20, "label": "A"}}], "vocal_intervals": {vocal_intervals}}}'
    with pytest.raises(InputError, match="vocal_intervals"):
        load(document.encode())


def test_preview_uses_another_repeat_if_the_main_chorus_has_no_breath():
    structure = build_sung_structure(((5, 58), (59.5, 80)), ("verse", "chorus", "verse", "chorus", "outro"))
    assert structure.main_chorus.start == 20
    assert structure.preview(30)[0] == pytest.approx(59)


@pytest.mark.parametrize("function", ["silence", "non-music"])
def test_preview_and_main_chorus_exclude_sections_without_music(function):
    structure = build_structure([(name, None, None) for name in (function, "verse", "chorus", function, function)])
    assert structure.preview(30) == (30, 60)
    assert replace(structure, sections=structure.sections[:2]).main_chorus.function == "verse"


@pytest.mark.parametrize(
    ("chorus_vocals", "chorus_loudness", "expected_start"), [(0.0, -14, 60), (0.0, -9, 20), (0.9, -14, 20)]
)
def test_preview_chooses_the_drop_over_a_quiet_instrumental_chorus(chorus_vocals, chorus_loudness, expected_start):
    levels = {"pre-chorus": -16, "instrumental": -8.5, "bridge": -8, "outro": -15}
    fields = [("intro", 0.0, -20), ("chorus", chorus_vocals, chorus_loudness)]
    fields += [(function, 0.0, level) for function, level in levels.items()]
    assert build_structure(fields).preview(30)[0] == expected_start


def test_preview_uses_an_earlier_drop_if_the_main_one_is_too_near_the_end():
    structure = build_structure([(function, 0.0, -10) for function in ("intro", "chorus", "verse", "chorus")])
    first_drop = replace(structure.sections[1], confidence=0.7)
    structure = replace(structure, sections=(structure.sections[0], first_drop, *structure.sections[2:]))
    assert structure.main_chorus.start == 60
    assert structure.preview(30) == (20, 50)


def test_main_chorus_of_an_instrumental_is_not_its_only_vocal_section():
    fields = [(function, 0.0, -12) for function in ("intro", "chorus", "verse", "chorus", "verse", "outro")]
    structure = build_structure(fields)
    vocal_break = replace(structure.sections[4], function="chorus", vocals=0.8)
    sections = (*structure.sections[:4], vocal_break, structure.sections[5])
    assert replace(structure, sections=sections).main_chorus.start == 20


def test_write_preview_estimates_the_vocals_of_a_loaded_structure(pristine_dataset):
    track = pristine_dataset / "audio/b.wav"
    structure = analyze(track)
    onset = next(start for start, end in structure.vocal_intervals if start > 5 and end - start > 1.5)
    sections = Segment(0, onset + 0.7, "A", "verse"), Segment(onset + 0.7, structure.duration, "B", "chorus")
    labels = Structure(structure.duration, sections, (), beats=(onset + 0.7,), downbeats=(onset + 0.7,))
    start, _ = write_preview(labels, track, "preview.wav", seconds=16)
    assert start < onset < labels.preview(16)[0]


def test_write_preview_fades_in_before_the_first_note():
    soundfile.write("song.wav", np.full(80 * 8000, 0.5), 8000)
    start, _ = write_preview(build_sung_structure(((5, 19.1), (19.5, 30))), "song.wav", "preview.wav")
    preview, _ = soundfile.read("preview.wav")
    assert preview[0] == 0
    assert preview[round((19.5 - start) * 8000)] == pytest.approx(0.5, abs=1e-3)
