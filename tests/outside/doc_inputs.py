"""The files that the documentation's commands take for granted, made when a command first names one."""

import subprocess

import numpy as np
from conftest import BUILD, need_input

ADD_KERNEL = """
__attribute__((device_kernel)) void add(float* c, const float* a, const float* b, int count) {
  const int i = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
  if (i < count) c[i] = a[i] + b[i];
}
"""
SAXPY_KERNEL = """
extern "C" __global__ void saxpy(float a, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] += a * x[i];
}
"""


def matrix(path):
    np.save(path, np.ones((64, 64), np.float32))


def add_kernel(path):
    compiler = ["clang-22", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1100", "-nogpulib", "-O2", "-x", "c", "-c", "-"]
    subprocess.run([*compiler, "-o", path], input=ADD_KERNEL, text=True, check=True)


def users_program(path):
    path.write_text(f"#!/bin/sh\nexec '{BUILD}/baregpu' boot\n")
    path.chmod(0o755)


def onnx_model(path):
    import onnx

    text = '<ir_version: 8, opset_import: ["" : 17]> m (float[N, M] images) => (float[N, M] y) { y = Relu(images) }'
    onnx.save(onnx.parser.parse_model(text), path)


def language_model(path):
    from huggingface_hub import snapshot_download

    files = ["*.json", "model.safetensors", "merges.txt"]
    path.symlink_to(snapshot_download(f"HuggingFaceTB/{path.name}", allow_patterns=files))


QUICK = {
    "a.npy": matrix,
    "b.npy": matrix,
    "x.npy": matrix,
    "add.hsaco": add_kernel,
    "my_tests": users_program,
}
SLOW = {
    "saxpy.cu": lambda path: path.write_text(SAXPY_KERNEL),
    "model.onnx": onnx_model,
    "SmolLM2-135M-Instruct": language_model,
}
# Folders that stand for the downloaded firmware.
FIRMWARE = ("/lib/firmware", "~/.cache/baregpu-dev/firmware")


def is_slow(command):
    return any(name in command for name in (*SLOW, *FIRMWARE))


def provide(command, folder):
    """Makes the files that a command names, and returns the command to run."""
    for name, make in (QUICK | SLOW).items():
        if name in command and not (folder / name).exists():
            make(folder / name)
    for name in FIRMWARE:
        if name in command:
            command = command.replace(name, str(need_input("firmware")))
    return command
