"""A served mock, and unmodified tinygrad as its driver.

Run as a program, this is tinygrad's side: `tinygrad_peer.py FIRMWARE WORKLOAD...`.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LLVM = next(iter(sorted(Path("/usr/lib").glob("*/libLLVM.so.22*"))), None)


class ServedMock:
    """`baregpu mock serve` on a free loopback port. After the `with` block, `report` is its JSON."""

    def __init__(self, program, chip, firmware, log_accesses=False):
        self.firmware = Path(firmware)
        self._command = [program.path, "mock", "serve", chip, "--tcp", "127.0.0.1:0", "--firmware", firmware, "--json"]
        self._environment = os.environ | ({"BAREGPU_LOG": "debug"} if log_accesses else {})

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with (self._folder / "log").open("w") as log:
                self._server = subprocess.Popen(
                    self._command, stdout=subprocess.PIPE, stderr=log, env=self._environment
                )
            stack.callback(self._stop)
            deadline = time.monotonic() + 60
            while not (found := re.search(r"remote:(127\.0\.0\.1:\d+)\n", self.log())):
                assert self._server.poll() is None and time.monotonic() < deadline, self.log()
                time.sleep(0.01)
            self.address = found[1]
            self.device = f"remote:{self.address}"
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._cleanup.close()

    def _stop(self):
        self._server.send_signal(signal.SIGTERM)
        try:
            self.report = json.loads(self._server.communicate(timeout=60)[0])
        finally:
            self._server.kill()
        # Shown by pytest if the test fails.
        print(json.dumps(self.report, indent=1))

    def log(self):
        return (self._folder / "log").read_text()

    def run_tinygrad(self, *workloads, timeout=300, **settings):
        """Boots the card with tinygrad, runs the workloads, and returns what it printed."""
        environment = os.environ | {
            "REMOTE": self.address,
            "DEV": "PCI+AMD:LLVM",
            "LLVM_PATH": str(LLVM),
            "TMPDIR": str(self._folder),
            "CACHELEVEL": "0",
        }
        command = [sys.executable, __file__, self.firmware, *workloads]
        result = subprocess.run(command, env=environment | settings, capture_output=True, text=True, timeout=timeout)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


def keep_offline(firmware):
    """Gives tinygrad our firmware files in place of the ones that it pins and would download."""
    import urllib.request

    import tinygrad.helpers

    def refuse(*arguments, **options):
        raise RuntimeError("tinygrad may not download anything")

    urllib.request.urlopen = refuse
    tinygrad.helpers.fetch_fw = lambda folder, name, sha256: (firmware / folder / name).read_bytes()


def check(name, got, expected, tolerance=1e-4):
    import numpy as np

    np.testing.assert_allclose(got.numpy(), expected, rtol=tolerance, atol=tolerance, err_msg=name)
    print("passed", name, flush=True)


def boot():
    from tinygrad import Device

    print("booted", Device["AMD"].arch, flush=True)


def add():
    import numpy as np
    from tinygrad import Tensor

    a = np.arange(1000, dtype=np.float32)
    check("add", Tensor(a) + 1, a + 1)


def compute():
    import numpy as np
    from tinygrad import Tensor, TinyJit

    random = np.random.default_rng(1)
    a, b = random.standard_normal((2, 67, 129), dtype=np.float32)
    check("elementwise", (Tensor(a) * Tensor(b) + 2).relu().sqrt(), np.sqrt(np.maximum(a * b + 2, 0)))
    check("reduction", Tensor(a).sum(axis=1), a.sum(axis=1))
    powers = np.exp(a - a.max(axis=1, keepdims=True))
    check("softmax", Tensor(a).softmax(), powers / powers.sum(axis=1, keepdims=True))

    image = random.standard_normal((2, 3, 12, 12), dtype=np.float32)
    weights = random.standard_normal((4, 3, 3, 3), dtype=np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(2, 3))
    check("convolution", Tensor(image).conv2d(Tensor(weights)), np.einsum("ncyxij,ocij->noyx", windows, weights))

    left, right = random.standard_normal((2, 64, 64)).astype(np.float16)
    check("f16 matmul", Tensor(left) @ Tensor(right), left.astype(np.float32) @ right.astype(np.float32), 2e-2)

    # From the third call on, tinygrad replays indirect buffers.
    replayed = TinyJit(lambda x: ((x + 1).contiguous() * 2).realize())
    for step in range(4):
        result = replayed(Tensor(a + step).realize())
    check("replay", result, (a + 4) * 2)


def recover():
    """For a mock whose first dispatch faults."""
    try:
        add()
    except RuntimeError as error:
        print("failed:", error, flush=True)
    add()


def die():
    os._exit(0)


if __name__ == "__main__":
    keep_offline(Path(sys.argv[1]))
    for workload in sys.argv[2:]:
        {"boot": boot, "add": add, "compute": compute, "recover": recover, "die": die}[workload]()
