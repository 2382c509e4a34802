"""Work for tinygrad's own mock, which peers.py runs with DEV set and a checkout of tinygrad on the path.

With `matmul` it prints the median seconds of a 256^3 product. Without, it only reaches a first result.
"""

import sys
import time

from tinygrad import Device, Tensor


def matmul_seconds() -> float:
    import numpy as np

    random = np.random.default_rng(1)
    samples = []
    for _ in range(4):
        a, b = random.uniform(-1, 1, (2, 256, 256)).astype(np.float32)
        left, right = Tensor(a).realize(), Tensor(b).realize()
        Device[Device.DEFAULT].synchronize()
        begun = time.perf_counter()
        product = (left @ right).realize()
        Device[Device.DEFAULT].synchronize()
        samples.append(time.perf_counter() - begun)
        np.testing.assert_allclose(product.numpy(), a @ b, atol=1e-3)
    # The first has compiled the kernel.
    return float(np.median(samples[1:]))


if sys.argv[1:] == ["matmul"]:
    print(matmul_seconds())
elif (Tensor([1.0, 2, 3, 4]) + Tensor([10.0, 20, 30, 40])).tolist() != [11, 22, 33, 44]:
    sys.exit("the first sum is wrong")
