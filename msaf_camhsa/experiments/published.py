"""The F-measures that the two papers report, which the tables show for comparison."""

from ..evaluation.tables import format_score

# Chen & Yoshii 2025, tables I to IV: HR.5F, HR3F, PWF and, for SALAMI's coarse level, the L-measure.
JOINT_MODEL_SCORES: dict[str, dict[str, tuple[float | None, ...]]] = {
    "Beatles": {
        "CAMHSA + SC": (0.578, 0.737, 0.544),
        "CAMHSA + VMO": (0.578, 0.737, 0.528),
        "CAMHSA + GMM-BIC": (0.628, 0.809, 0.640),
        "CAMHSA + GMM-K": (0.628, 0.809, 0.657),
        "SpecTNT-GMM": (0.568, 0.673, 0.689),
        "CAMHSA-GMM": (0.628, 0.809, 0.758),
        "without clustering dice": (0.602, 0.733, 0.696),
        "without boundary dice": (0.480, 0.625, 0.677),
        "without feature loss": (0.617, 0.765, 0.754),
        "without tempogram": (0.607, 0.770, 0.709),
        "without tempogram and chroma": (0.606, 0.709, 0.644),
        "without boundary branch": (0.270, 0.443, 0.548),
        "oracle boundaries": (None, None, 0.825),
    },
    "SALAMI": {
        "CAMHSA + SC": (0.460, 0.598, 0.507, 0.376),
        "CAMHSA + VMO": (0.460, 0.598, 0.451, 0.346),
        "CAMHSA + GMM-BIC": (0.431, 0.540, 0.482, 0.398),
        "CAMHSA + GMM-K": (0.431, 0.540, 0.457, 0.374),
        "SpecTNT-GMM": (0.418, 0.552, 0.563, 0.274),
        "CAMHSA-GMM": (0.431, 0.540, 0.561, 0.352),
        "without clustering dice": (0.408, 0.517, 0.554, 0.232),
        "without boundary dice": (0.348, 0.348, 0.565, 0.021),
        "without feature loss": (0.440, 0.548, 0.564, 0.192),
        "without tempogram": (0.346, 0.349, 0.565, 0.031),
        "without tempogram and chroma": (0.339, 0.424, 0.564, 0.140),
        "without boundary branch": (0.259, 0.355, 0.532, 0.329),
        "oracle boundaries": (None, None, 0.613, 0.376),
    },
    "SALAMI, fine level": {
        "CAMHSA + SC": (0.393, 0.548, 0.375),
        "CAMHSA + VMO": (0.393, 0.548, 0.276),
        "CAMHSA + GMM-BIC": (0.544, 0.746, 0.377),
        "CAMHSA + GMM-K": (0.544, 0.746, 0.270),
        "SpecTNT-GMM": (0.381, 0.525, 0.474),
        "CAMHSA-GMM": (0.544, 0.746, 0.475),
        "without clustering dice": (0.542, 0.733, 0.471),
        "without boundary dice": (0.129, 0.141, 0.496),
        "without feature loss": (0.577, 0.745, 0.461),
        "without tempogram": (0.130, 0.144, 0.494),
        "without tempogram and chroma": (0.147, 0.202, 0.497),
        "without boundary branch": (0.258, 0.377, 0.452),
        "oracle boundaries": (None, None, 0.484),
    },
    "Across data sets": {  # table V
        "SALAMI to Beatles": (0.539, 0.653, 0.556),
        "Beatles to SALAMI": (0.443, 0.593, 0.539),
    },
}

# The GCCA and i-vector paper, tables IV to XIX: HR3F and PWF on 123 Beatles songs.
FEATURE_SCORES: dict[str, tuple[float | None, float | None]] = {
    "cqt, 5 types": (0.571, 0.526),
    "cqt, 7 types": (0.568, 0.521),
    "cqt, 10 types": (0.569, 0.515),
    "chroma, 5 types": (0.519, 0.484),
    "chroma, 7 types": (0.519, 0.463),
    "chroma, 10 types": (0.517, 0.451),
    "mfcc, 5 types": (0.579, 0.511),
    "mfcc, 7 types": (0.577, 0.499),
    "mfcc, 10 types": (0.573, 0.478),
    "gcca of mfcc and cqt, 5 dimensions": (0.558, 0.500),
    "gcca of mfcc and cqt, 10 dimensions": (0.572, 0.515),
    "gcca of mfcc and cqt, 15 dimensions": (0.571, 0.522),
    "gcca of mfcc and cqt, 20 dimensions": (0.580, 0.525),
    "gcca of mfcc and chroma, 3 dimensions": (0.529, 0.483),
    "gcca of mfcc and chroma, 6 dimensions": (0.554, 0.499),
    "gcca of mfcc and chroma, 9 dimensions": (0.561, 0.508),
    "gcca of mfcc and chroma, 12 dimensions": (0.565, 0.512),
    "i-vectors of mfcc, C 20, window 1, 11 dimensions": (0.542, 0.483),
    "i-vectors of mfcc, C 20, window 5, 15 dimensions": (0.544, None),
    "i-vectors of mfcc, C 30, window 3, 11 dimensions": (None, 0.485),
    "i-vectors of cqt, C 30, window 5, 15 dimensions": (0.563, 0.527),
    "i-vectors of cqt, C 80, window 3, 15 dimensions": (0.572, None),
}


def format_published_scores(scores: tuple[float | None, ...] | None) -> str:
    """Join `scores` with slashes. An unreported score or row is a dash."""
    if scores is None:
        return "-"
    return " / ".join("-" if score is None else format_score(score) for score in scores)
