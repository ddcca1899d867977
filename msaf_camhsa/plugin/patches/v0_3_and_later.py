"""The patches that only MSAF 0.3 and 1.0 need."""

from collections.abc import Callable
from pathlib import Path

import jams

from ...annotations.references import read_levels
from ...export.jams import build_jams_annotation, build_jams_document
from ...utils.files import PathLike
from ..host import V0_3, V1_0
from .registry import patch


@patch("input_output", "load_references", V0_3, V1_0)
def load_label_file(original: Callable, ref_file: PathLike) -> jams.JAMS:
    """Convert a label file to JAMS. MSAF reads the reference with this function for its beats, plots and web page."""
    if Path(ref_file).suffix.lower() == ".jams":
        return original(ref_file)
    sections, *_ = read_levels(Path(ref_file)).values()
    annotation = build_jams_annotation([sections], is_hierarchy=False, metadata={}, sandbox={})
    return jams.JAMS(**build_jams_document(sections[-1].end, [annotation]))
