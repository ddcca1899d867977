import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np

from msaf_camhsa.structure import get_boundaries

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


def write_jams(path, reference):
    """Write the sections as the upper level, and their halves as the lower level."""
    import jams

    document = jams.JAMS(file_metadata={"duration": reference.duration})
    upper = jams.Annotation("segment_salami_upper")
    lower = jams.Annotation("segment_salami_lower")
    for section in reference.sections:
        length = section.end - section.start
        letter = section.label[0].lower()
        upper.append(time=section.start, duration=length, value=letter.upper())
        for half in range(2):
            lower.append(time=section.start + half * length / 2, duration=length / 2, value=letter + "'" * half)
    document.annotations.extend([upper, lower])
    path.parent.mkdir(parents=True, exist_ok=True)
    document.save(str(path))


def encode(path, samples, rate, codec, *, out_rate=None, layout="mono", with_video=False, options=None):
    with av.open(str(path), "w", options=options or {}) as container:
        video = container.add_stream("mpeg4", rate=1, width=32, height=32) if with_video else None
        settings = {"reservoir": "0"} if codec == "libmp3lame" else {}  # FFmpeg 9.1 cannot flush the bit reservoir
        stream = container.add_stream(codec, out_rate or rate, settings, layout=layout) if codec else None
        if video:
            image = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            container.mux([*video.encode(image), *video.encode(None)])
        if stream:
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
            frame.sample_rate = rate
            frame.pts = 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


def assert_covers(times, labels, duration):
    assert times[0] == 0
    assert abs(times[-1] - duration) < 1e-3
    assert np.diff(times).min() >= min(0.1, duration) - 1e-6
    assert len(labels) == len(times) - 1


def assert_valid(structure):
    for level in structure.levels.values():
        assert_covers(get_boundaries(level), level, structure.duration)
        assert [segment.end for segment in level[:-1]] == [segment.start for segment in level[1:]]


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)
