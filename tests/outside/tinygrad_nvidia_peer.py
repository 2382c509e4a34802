"""Unmodified tinygrad as the driver of a served NVIDIA mock.

Run as a program, this is tinygrad's side: `tinygrad_nvidia_peer.py FIRMWARE copy|die`.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tinygrad_peer import keep_offline


def run_tinygrad(mock, workload):
    """Boots a ServedMock with tinygrad, runs the workload, and returns what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"REMOTE": mock.address, "DEV": "PCI+NV", "TMPDIR": folder, "CACHELEVEL": "0"}
        command = [sys.executable, __file__, mock.firmware, workload]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def copy_through_vram(device, size):
    from tinygrad import dtypes
    from tinygrad.device import Buffer

    data = random.Random(size).randbytes(size)
    first, second = (Buffer("NV", size, dtypes.uint8).allocate() for _ in range(2))
    device.allocator._copyin(first._buf, memoryview(bytearray(data)))
    queue = device.hw_copy_queue_t().wait(device.timeline_signal, device.timeline_value - 1)
    queue.copy(second._buf, first._buf, size).signal(device.timeline_signal, device.next_timeline()).submit(device)
    result = bytearray(size)
    device.allocator._copyout(memoryview(result), second._buf)
    assert result == data, f"a copy of {size} bytes differs"


def signal_across_queues(device):
    gate, middle, done = (device.new_signal() for _ in range(3))
    device.hw_compute_queue_t().wait(middle, 2).signal(done, 3).submit(device)
    device.hw_copy_queue_t().wait(gate, 1).signal(middle, 2).submit(device)
    assert all(done.value == 0 for _ in range(200)), "a queue did not wait"
    gate.value = 1
    done.wait(3)
    assert done.timestamp >= middle.timestamp > 0


def main(firmware, workload):
    keep_offline(Path(firmware))
    from tinygrad import Device

    device = Device["NV"]
    if workload == "die":
        os._exit(0)
    for size in (1, 4097, 3 << 20):
        copy_through_vram(device, size)
    signal_across_queues(device)
    print(device.arch)


if __name__ == "__main__":
    main(*sys.argv[1:])
