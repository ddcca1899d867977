"""Locate the inputs of synthesis: soundfonts, and the audio files of unpacked Debian packages.

The package directory has one subdirectory per package, named after it. Each music package belongs to one split.
"""

from dataclasses import dataclass
from pathlib import Path

from ...errors import MissingFileError

_RECORDING_PACKAGES = {
    "train": (
        "colobot-common-sounds freedroidrpg-data hedgewars-data nexuiz-music redeclipse-data singularity-music "
        "supertux-data supertuxkart-data ufoai-music warzone2100-music "
        "fretsonfire-songs-muldjord fretsonfire-songs-sectoid"
    ).split(),
    "valid": ["xmoto-data", "zaz-data"],
    "test": ["starfighter-data", "trackballs-data"],
}
_VOCAL_RECORDING_PACKAGES = {"train": ["marsshooter-data"]}
_MODULE_PACKAGES = {
    "train": ["ironseed-data", "pekka-kana-2-data", "pingus-data", "tecnoballz-data"],
    "valid": ["biniax2-data", "madbomber-data"],
    "test": ["freedroid-data"],
}
_SPEECH_PACKAGES = [
    *(f"asterisk-core-sounds-{language}-g722" for language in ("en", "es", "fr", "it", "ru")),
    "klettres-data",
    "ktuberling-data",
]
# Short recordings of each category: a pattern for their paths in each package. All splits share them.
_CLIP_PATTERNS = {
    "crowds": {
        "circuslinux-data": "**/sounds/[ac][ph][pe]*.wav",
        "dustracing2d-data": "**/cheering.ogg",
        "etw-data": "**/crowd/crowd*.wav",
        "frozen-bubble-data": "**/applause.ogg",
        "lmms-common": "**/misc/[ar][pa][pv]*.ogg",
        "scratch": "**/Human/[LP]a[ur]*.wav",
        "supertuxkart-data": "**/*restaurant.ogg",
        "tuxfootball": "**/crowd*.wav",
    },
    "ambience": {"redeclipse-data": "**/ambience/*.ogg"},
    "exclamations": {"hedgewars-data": "**/voices/[BCDHMP]*/*.ogg"},
    "guitars": {"fretsonfire-songs-muldjord": "**/guitar.ogg", "fretsonfire-songs-sectoid": "**/guitar.ogg"},
}
PACKAGES = sorted(
    {
        package
        for packages_by_split in (_RECORDING_PACKAGES, _VOCAL_RECORDING_PACKAGES, _MODULE_PACKAGES)
        for split_packages in packages_by_split.values()
        for package in split_packages
    }.union(_SPEECH_PACKAGES, *_CLIP_PATTERNS.values())
)

RECORDING_SUFFIXES = (".ogg", ".opus")
ASTERISK_SUFFIX = ".g722"  # Asterisk's prompts are sentences; the other speech packages hold letters and words
_MODULE_SUFFIXES = (".mod", ".xm", ".it", ".s3m")
_SPEECH_SUFFIXES = (ASTERISK_SUFFIX, ".ogg", ".opus", ".wav")

_HELD_OUT_SPEAKERS = ("fr_CA_f_June", "da", "uk")
_MIN_RECORDING_BYTES = 600_000  # smaller files are sound effects
_MIN_MODULE_BYTES = 20_000
_MIN_UTTERANCE_COUNT = 25


@dataclass(frozen=True)
class Sounds:
    """The soundfonts and audio packages to render with. The default paths are Debian's.

    Attributes:
        training_fonts: The soundfonts of the train split.
        held_out_font: The soundfont of the other splits, whose scores therefore measure generalization.
        packages: The directory of unpacked packages. If None, there are no vocals, loops or recordings.
    """

    training_fonts: tuple[Path, ...] = (
        Path("/usr/share/sounds/sf3/MuseScore_General_Lite.sf3"),
        Path("/usr/share/sounds/sf3/FluidR3Mono_GM.sf3"),
    )
    held_out_font: Path = Path("/usr/share/sounds/sf2/TimGM6mb.sf2")
    packages: Path | None = None

    def get_soundfonts(self, split: str) -> tuple[Path, ...]:
        """Return the soundfonts of `split`."""
        return self.training_fonts if split == "train" else (self.held_out_font,)

    def _list_files(self, package_names: list[str], suffixes: tuple[str, ...]) -> list[Path]:
        paths = (path for package_name in package_names for path in self._glob_package(package_name, "**/*"))
        return sorted(path for path in paths if path.suffix.lower() in suffixes)

    def _glob_package(self, package_name: str, pattern: str) -> list[Path]:
        if self.packages is None:
            return []
        directory = self.packages / package_name
        if not directory.is_dir():
            raise MissingFileError(f"{directory}: no such directory; unpack the Debian package of that name there")
        return sorted(directory.glob(pattern))

    def list_clips(self, category: str) -> list[Path]:
        """List the recordings of "crowds", "ambience", "exclamations" or "guitars"."""
        return [path for package in _CLIP_PATTERNS[category].items() for path in self._glob_package(*package)]

    def list_recordings(self, split: str, *, has_vocals: bool = False) -> list[Path]:
        """List the unlabelled music recordings of `split`: the songs if `has_vocals`, else the instrumentals."""
        packages_by_split = _VOCAL_RECORDING_PACKAGES if has_vocals else _RECORDING_PACKAGES
        paths = self._list_files(packages_by_split.get(split, []), RECORDING_SUFFIXES)
        return [path for path in paths if path.is_file() and path.stat().st_size > _MIN_RECORDING_BYTES]

    def list_modules(self, split: str) -> list[Path]:
        """List the tracker modules of `split`."""
        paths = self._list_files(_MODULE_PACKAGES[split], _MODULE_SUFFIXES)
        return [path for path in paths if path.is_file() and path.stat().st_size > _MIN_MODULE_BYTES]

    def list_speakers(self, split: str) -> list[tuple[Path, ...]]:
        """List the utterance files of each speaker in `split`. Each directory counts as one speaker."""
        paths_by_directory: dict[Path, list[Path]] = {}
        for path in self._list_files(_SPEECH_PACKAGES, _SPEECH_SUFFIXES):
            directory = path.parent.parent if "klettres" in path.parts else path.parent
            paths_by_directory.setdefault(directory, []).append(path)

        speakers = []
        for directory, paths in paths_by_directory.items():
            # The subdirectories of an Asterisk voice hold more prompts by the same speaker.
            is_duplicate = paths[0].suffix == ASTERISK_SUFFIX and directory.parent.name != "sounds"
            is_held_out = directory.name in _HELD_OUT_SPEAKERS
            is_in_split = not is_held_out if split == "train" else is_held_out
            if is_in_split and not is_duplicate and len(paths) >= _MIN_UTTERANCE_COUNT:
                speakers.append(tuple(paths))
        return speakers
