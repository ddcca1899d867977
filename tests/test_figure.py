"""Figures, fonts, colours and tables."""

import itertools
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.ft2font import FT2Font

from msaf_camhsa import Segment, Structure, analyze, plot, save
from msaf_camhsa.display.colors import SILENCE_COLOR, get_label_color, get_segment_colors
from msaf_camhsa.display.tables import build_section_table, format_summary
from msaf_camhsa.display.terminal import print_structure
from msaf_camhsa.structure import format_label

LABELS = ["Verse 1", "a=b; #c \\", '<&"Début">', "two\nlines\x1b", "=1+1", "サビ $x^$"]


def build_labelled_structure(labels=LABELS):
    sections = tuple(Segment(float(start), start + 1.0, label) for start, label in enumerate(labels))
    return Structure(len(labels), sections, ())


def build_song():
    """Return 25 s at 120 BPM in 4/4, from 0.5 s."""
    sections = (
        Segment(0.0, 0.5, "Z", "silence", 1.0, 0.0),
        Segment(0.5, 4.5, "A", "verse", 0.6, 0.8),
        Segment(4.5, 10.5, "B", "chorus", 0.99, 0.0),
        Segment(10.5, 14.5, "A", "verse", 0.7, 0.9),
        Segment(14.5, 20.5, "B", "chorus", 0.5, 0.7),
        Segment(20.5, 24.5, "C", "instrumental", 0.8, 0.0),
        Segment(24.5, 25.0, "Z", "silence", 1.0, 0.0),
    )
    verse_phrases = Segment(0.5, 2.5, "A", "verse", 0.6, 1.0), Segment(2.5, 4.5, "D", "verse", 0.6, 0.6)
    beats = tuple(0.5 + 0.5 * index for index in range(48))
    phrases = (sections[0], *verse_phrases, *sections[2:])
    return Structure(25.0, sections, phrases, beats=beats, downbeats=beats[::4], tempo=120.0, beats_per_bar=4)


def assert_texts_are_disjoint_and_inside_axes(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [text.get_window_extent(renderer) for text in figure.axes[0].texts]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(figure.axes[0].bbox.padded(2).contains(*corner) for box in boxes for corner in box.corners())


def test_build_section_table_omits_empty_columns():
    table = build_section_table(build_song())
    assert table["Bars"] == ["", "2", "3", "2", "3", "2", ""]
    assert table["Vocals"][1:3] == ["80%", "0%"]
    assert format_summary(build_song()) == "0:25.0, 120 BPM, 4 beats per bar"
    assert list(build_section_table(build_labelled_structure())) == ["Start", "End", "Label"]


def test_get_segment_colors_are_unique_and_contrast_with_dark_text():
    sections = build_labelled_structure([format_label(index) for index in range(200)]).sections
    colors = get_segment_colors(sections) + get_segment_colors(sections[:60], "phrases")
    assert len(set(colors)) == len(colors)
    luminances = (np.array([to_rgb(color) for color in colors]) ** 2.2) @ [0.2126, 0.7152, 0.0722]
    assert ((luminances + 0.05) / 0.056).min() > 3


def test_plot_draws_bars_phrases_and_vocals():
    figure = plot(build_song())
    row_texts = {axes.get_ylabel(): [text.get_text() for text in axes.texts] for axes in figure.axes}
    assert list(row_texts) == ["Sections", "Bars", "Phrases", "Voice"]
    assert row_texts["Bars"] == ["2", "3", "2", "3", "2"]
    assert row_texts["Phrases"][1:3] == ["a", "d"]
    heights = figure.axes[-1].patches[0].get_data().values
    np.testing.assert_allclose(heights / heights.max(), [phrase.vocals for phrase in build_song().phrases])
    assert any("Phrases" in text.get_text() for text in figure.texts)


def test_plot_draws_reference_and_trace(song):
    samples, reference = song
    figure = plot(analyze(samples, 22050), reference=reference)
    assert {axes.get_ylabel() for axes in figure.axes} >= {"Reference", "Sections", "Phrases", "Boundary", "Similarity"}


def test_plot_names_narrow_sections_without_overlap():
    boundaries = np.cumsum([0, *np.random.default_rng(0).choice([0.2, 3, 20, 90], 70)])
    sections = tuple(
        Segment(start, end, f"Part {index}", "pre-chorus")
        for index, (start, end) in enumerate(itertools.pairwise(boundaries))
    )
    figure = plot(Structure(boundaries[-1], sections, ()))
    captions = {" ".join(text.get_text().split()) for text in figure.axes[0].texts}
    assert captions >= {f"{section.label} pre-chorus" for section in sections}
    assert_texts_are_disjoint_and_inside_axes(figure)


@pytest.mark.parametrize(("suffix", "signature"), [("svg", b"<?xml"), ("pdf", b"%PDF-"), ("png", b"\x89PNG")])
def test_save_figure_is_deterministic(suffix, signature):
    paths = Path(f"first.{suffix}"), Path(f"second.{suffix}")
    for path in paths:
        save(build_labelled_structure(), path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert paths[0].read_bytes().startswith(signature)


def test_save_svg_keeps_labels_as_text():
    save(build_labelled_structure(), "song.svg")
    elements = ElementTree.parse("song.svg").iter("{http://www.w3.org/2000/svg}text")
    expected = {label.replace("\n", " ").replace("\x1b", "") for label in LABELS}
    assert {element.text.strip() for element in elements if element.text} >= expected


def write_font(path, family, style, characters, *, has_outlines=True):
    """Write a TrueType font in which each of `characters` is a triangle, or an empty glyph as in colour fonts."""
    pen = TTGlyphPen(None)
    if has_outlines:
        pen.moveTo((0, 0))
        pen.lineTo((300, 700))
        pen.lineTo((600, 0))
        pen.closePath()
    glyph = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "triangle"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf({".notdef": glyph, "triangle": glyph})
    builder.setupHorizontalMetrics({".notdef": (600, 0), "triangle": (600, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": style})
    builder.setupOS2(usWeightClass=700 if style == "Bold" else 400)
    builder.setupPost()
    builder.save(path)
    return str(path)


def render_title(title):
    """Return the pixels of a figure with this title. A missing glyph raises an error."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        canvas = FigureCanvasAgg(plot(build_labelled_structure("A"), title=title))
        canvas.draw()
    return np.array(canvas.buffer_rgba())


@pytest.mark.parametrize(("family", "character"), [("DejaVu Sans", "\U000f0001"), ("Bold Only", "\U000f0002")])
def test_plot_uses_the_font_file_that_has_the_glyph(tmp_path, monkeypatch, caplog, family, character):
    (tmp_path / "0.ttf").write_bytes(b"damaged")
    paths = [
        str(tmp_path / "0.ttf"),
        write_font(tmp_path / "1.ttf", "Colour Emoji", "Regular", character, has_outlines=False),
        write_font(tmp_path / "2.ttf", family, "Bold", character),
    ]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    assert (render_title(character) != render_title("")).any()
    assert not caplog.records


def test_plot_draws_a_letter_from_every_installed_font():
    default_codes = set(FT2Font(font_manager.findfont("DejaVu Sans")).get_charmap())
    letters = set()
    for path in font_manager.findSystemFonts():
        with suppress(RuntimeError):  # a damaged font
            font = FT2Font(path)
            extra_codes = [code for code in font.get_charmap().keys() - default_codes if chr(code).isalpha()]
            if font.scalable and extra_codes and font.load_char(max(extra_codes)).width > 0:
                letters.add(chr(max(extra_codes)))
    if not letters:
        pytest.skip("needs a font with letters that DejaVu Sans lacks")
    assert (render_title("".join(sorted(letters))) != render_title("")).any()


def test_plot_names_only_the_longest_of_thousands_of_sections():
    boundaries = np.cumsum([0, *[1] * 2999, 2])
    sections = tuple(
        Segment(start, end, f"Part {index}") for index, (start, end) in enumerate(itertools.pairwise(boundaries))
    )
    figure = plot(Structure(boundaries[-1], sections, ()))
    texts = figure.axes[0].texts
    assert len(texts) == 300 and texts[-1].get_text() == "Part 2999"
    assert all(0 < text.get_position()[0] < boundaries[-1] for text in texts)
    assert any("300 longest" in text.get_text() for text in figure.texts)


def test_get_segment_colors_treats_non_music_as_silence():
    sections = Segment(0, 1, "Z", "non-music"), Segment(1, 2, "A", "verse"), Segment(2, 3, "Z", "silence")
    assert get_segment_colors(sections) == [SILENCE_COLOR, get_label_color(0), SILENCE_COLOR]


def test_views_show_key_and_loudness(capsys, monkeypatch):
    song = build_song()
    sections = tuple(replace(section, key="A major", loudness=-20.04) for section in song.sections)
    song = replace(song, sections=sections, key="F# minor", loudness=-14.26)
    summary = "0:25.0, 120 BPM, 4 beats per bar, F# minor (11A), -14.3 dBFS"
    monkeypatch.setenv("COLUMNS", "80")
    print_structure(song, "song.wav")
    lines = capsys.readouterr().out.splitlines()
    assert summary in lines[0]
    assert lines[9].split() == "0:20.5 0:24.5 C instrumental 80% 2 0% A major (11B) -20.0".split()
    assert summary in song._repr_html_() and "<td>A major (11B)</td><td>-20.0</td>" in song._repr_html_()
    assert summary in [text.get_text() for text in plot(song).texts]
