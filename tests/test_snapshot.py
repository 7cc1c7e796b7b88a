from batchjit.snapshot import Snapshot
from batchjit_workers.protocol import View


def test_it_can_be_compared_while_a_build_adds_to_it(tmp_path):
    class Busy(Snapshot):
        def _matches(self, pattern):
            # What the build's thread might do just now.
            self.globs[f"{len(self.globs)}/*.cu"] = []
            return super()._matches(pattern)

    snapshot = Busy(View(str(tmp_path), {}))
    snapshot.glob("*.cu")
    (tmp_path / "new.cu").touch()
    assert snapshot.changed() == {"*.cu"}
