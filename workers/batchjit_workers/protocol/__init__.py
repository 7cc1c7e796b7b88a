"""Messages between the parent, the fork server and the workers."""

from batchjit_workers.protocol.parts import *  # noqa: F403
from batchjit_workers.protocol.replies import *  # noqa: F403
from batchjit_workers.protocol.requests import *  # noqa: F403
