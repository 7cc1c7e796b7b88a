"""Tile kernels, which no image holds."""

import re
import struct

import pytest

from plan.test_supports import module
from support import storing


@pytest.mark.parametrize("option", ["-tile-only", "--options-file=more"])
def test_an_option_whose_kernels_would_be_in_no_image_is_refused(compiler, project, option):
    project.write("k.cu", storing(1))
    project.write("more", "--tile-only")
    project.manifest(module("k", "sm_100", options=[option]))
    run = project.build("--dry-run", status=2)
    assert re.search(r"modules.k.options: `-+tile-only` cannot be given", run.stderr)


def test_enabling_tiles_builds_the_other_kernels_with_a_warning(project):
    project.write("k.cu", storing(1))
    project.manifest(module("k", "sm_100", options=["--enable-tile"]))
    (notice,) = project.build().events("notice")
    assert "its tile kernels are left out" in notice["message"]
    assert project.fatbin("k").exists()


def test_a_prebuilt_fatbin_does_not_lose_its_tile_kernels_in_silence(project):
    project.write("k.cu", storing(1))
    project.manifest(module("k", "sm_80 compute_80"))
    project.build()
    data = bytearray(project.fatbin("k").read_bytes())
    project.write("plain.fatbin", bytes(data))
    # The second image gets the kind that nvFatbinAddTileIR writes.
    data[16 + sum(struct.unpack_from("<IQ", data, 20))] = 128
    project.write("tiled.fatbin", bytes(data))
    project.manifest(module("k", "sm_80", sources="*.fatbin", each_source=True))
    (notice,) = project.build().events("notice")
    assert notice["message"].startswith("the tile kernels of tiled.fatbin are left out")
