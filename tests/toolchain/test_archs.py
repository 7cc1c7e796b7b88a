"""How archs are written."""

import pytest

from batchjit.toolchain import archs


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("sm_90a", "sm_90a"),
        ("90A", "sm_90a"),
        ("9.0a", "sm_90a"),
        ("90", "sm_90"),
        ("10.0f 12.0", "sm_100f sm_120"),
        ("8.6+PTX", "sm_86 compute_86"),
        ("90-real;90-virtual", "sm_90 compute_90"),
        ("SM_80, sm80 8.0,Compute_80 lto_80", "sm_80 compute_80 lto_80"),
        ("all-major", "sm_75 sm_80 sm_90 sm_100 compute_100"),
    ],
)
def test_arch_spellings(written, meant):
    resolved = archs.resolve(archs.parse(written), [75, 80, 86, 90, 100, 103])
    assert " ".join(map(str, resolved)) == meant


def test_pytorchs_names_are_refused_with_the_spellings_that_work():
    with pytest.raises(ValueError, match=r"`Ampere` is not an arch; write one like .* 8\.6\+PTX"):
        archs.parse("7.5;Ampere")
