"""Validation of the settings' types."""

import pytest

from msaf_camhsa import InputError
from msaf_camhsa.settings import Settings


@pytest.mark.parametrize(
    ("name", "value"),
    [("cqt_norm", "False"), ("snap", "no"), ("gcca_views", 2), ("gcca_views", None), ("gcca_views", "qm_mfcc,qm_cqt")],
)
def test_settings_reject_value_of_wrong_type(name, value):
    with pytest.raises(InputError, match=f"{name} must"):
        Settings(**{name: value})
