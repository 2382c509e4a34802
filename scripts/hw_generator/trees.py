"""The vendors' source trees: where their headers lie, their versions, and whom to credit."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from .allow_list import GeneratorError

AMD = "Copyright Advanced Micro Devices, Inc."
NVIDIA = "Copyright NVIDIA Corporation & Affiliates."


@dataclass(frozen=True)
class Tree:
    title: str
    credit: str
    folder: Path
    search: tuple[str, ...]
    # Linux's headers need a configured kernel for their includes, so there only the listed files are read.
    follow_includes: bool
    version_file: str = ""
    version_pattern: str = ""

    def find(self, name: str) -> Path:
        for folder in self.search:
            if (self.folder / folder / name).is_file():
                return self.folder / folder / name
        raise GeneratorError(f"no {name} in {self.folder}, under any of {', '.join(self.search)}")

    def version(self, files: list[Path]) -> str:
        if not self.version_file:
            return "files with SHA-256 " + hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
        text = (self.folder / self.version_file).read_text()
        return ".".join(re.findall(self.version_pattern, text, re.MULTILINE))

    def notice(self, files: list[Path]) -> list[str]:
        lines = [f"// From {self.title}, {self.version(files)}. {self.credit} See hw/NOTICE."]
        return lines + [f"//   {file.relative_to(self.folder)}" for file in dict.fromkeys(files)]


def known_trees(root: Path) -> dict[str, Tree]:
    amd = "drivers/gpu/drm/amd"
    amd_search = (amd, f"{amd}/include", f"{amd}/include/asic_reg", f"{amd}/pm/swsmu/inc", ".")
    nouveau_search = ("drivers/gpu/drm/nouveau", "drivers/gpu/drm/nouveau/include", ".")
    linux_version = ("Makefile", r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)")
    nvidia_search = (
        "src/common/sdk/nvidia/inc",
        "src/common/inc",
        "src/common/inc/swref",
        "src/common/inc/swref/published",
        "src/common/nvlink/inband/interface",
        "src/common/shared/inc",
        "src/common/shared/msgq/inc",
        "src/common/uproc/os/common/include",
        "src/nvidia/arch/nvalloc/common/inc",
        "src/nvidia/arch/nvalloc/unix/include",
        "src/nvidia/generated",
        "src/nvidia/inc",
        "src/nvidia/inc/kernel",
        "src/nvidia/inc/libraries",
        "src/nvidia/interface",
        "src/nvidia/kernel/inc",
        "src/nvidia",
        "kernel-open/common/inc",
        ".",
    )
    nvidia_version = ("version.mk", r"^NVIDIA_VERSION = (\S+)")
    return {
        "linux": Tree("Linux", AMD, root / "linux", amd_search, False, *linux_version),
        "nouveau": Tree("Linux", f"{NVIDIA} Copyright Red Hat.", root / "linux", nouveau_search, False, *linux_version),
        "ogkm": Tree("open-gpu-kernel-modules", NVIDIA, root / "ogkm", nvidia_search, True, *nvidia_version),
        "ogkm-580": Tree("open-gpu-kernel-modules", NVIDIA, root / "ogkm-580", nvidia_search, True, *nvidia_version),
        "open-gpu-doc": Tree("open-gpu-doc", NVIDIA, root / "open-gpu-doc", (".", "classes", "manuals"), False),
    }
