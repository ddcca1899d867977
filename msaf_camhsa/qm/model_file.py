"""Serialisation of i-vector models. The fields of `BackgroundModel` are stored by name."""

from ..model.checkpoint import ModelFile, write_model
from ..utils.files import PathLike
from .ivectors import BackgroundModel, IvectorModel


def write_ivector_model(path: PathLike, model: IvectorModel) -> None:
    arrays = vars(model.background) | {"variability": model.variability}
    write_model(path, "ivector", {"view": model.view, "window": model.window}, arrays)


def load_ivector_model(file: ModelFile) -> IvectorModel:
    background = BackgroundModel(**{name: array for name, array in file.arrays.items() if name != "variability"})
    return IvectorModel(**file.settings, background=background, variability=file.arrays["variability"])
