import os
import shutil

import pytest
import soundfile
from helpers import SHARED, write_jams

from msaf_camhsa.training.synthesis.demo import SAMPLE_RATE, compose_song

os.environ["MPLBACKEND"] = "Agg"
# The test processes, which inherit these, already use every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the shared directory beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def song():
    """The demo's samples and its reference structure."""
    return compose_song()


@pytest.fixture(scope="session")
def song_file(song, tmp_path_factory):
    path = tmp_path_factory.mktemp("song") / "song.wav"
    soundfile.write(path, song[0], SAMPLE_RATE)
    return path


@pytest.fixture(scope="session")
def pristine_dataset(tmp_path_factory):
    """Tracks a (45 s) and b (33 s) with two-level references."""
    root = tmp_path_factory.mktemp("pristine")
    (root / "audio").mkdir()
    forms = {"a": ("verse", "chorus", "verse", "chorus"), "b": ("chorus", "bridge", "chorus")}
    for seed, (name, form) in enumerate(forms.items()):
        samples, reference = compose_song(form=form, seed=seed, key=48 + 3 * seed, tempo=180)
        soundfile.write(root / "audio" / f"{name}.wav", samples, SAMPLE_RATE)
        write_jams(root / "references" / f"{name}.jams", reference)
    return root


@pytest.fixture
def dataset(pristine_dataset, tmp_path):
    return shutil.copytree(pristine_dataset, tmp_path / "set")
