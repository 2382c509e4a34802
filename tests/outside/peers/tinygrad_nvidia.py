"""Boots a served NVIDIA card with tinygrad's own driver, then copies and signals. REMOTE names the server.

Usage: tinygrad_nvidia.py FIRMWARE_TREE
"""

import hashlib
import random
import sys
import urllib.request
from pathlib import Path

import tinygrad.helpers
from tinygrad import Device, dtypes
from tinygrad.device import Buffer


def refuse_download(request, *_, **__):
    raise RuntimeError(f"tinygrad tried to download {request.full_url}")


def local_firmware(url, sha256, **_):
    path = Path(sys.argv[1], url[url.index("nvidia/") :])
    assert hashlib.sha256(path.read_bytes()).hexdigest() == sha256, f"{path} is not the file that tinygrad pins"
    return path


def copy_through_vram(device, size):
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


def main():
    urllib.request.urlopen = refuse_download
    tinygrad.helpers.fetch = local_firmware
    device = Device["NV"]
    for size in (1, 4097, 3 << 20):
        copy_through_vram(device, size)
    signal_across_queues(device)
    print(device.arch)


if __name__ == "__main__":
    main()
