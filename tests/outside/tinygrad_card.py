"""Serves tinygrad's own mock of a gfx1200 on loopback, over its remote PCI protocol.

`tinygrad_card.py CHECKOUT` prints its address, and when its input closes, the repairs that were needed. That mock
was written to satisfy one driver, so it leaves out things that a card does. They are made good here, by name.
"""

import ctypes
import json
import mmap
import os
import select
import socket
import struct
import sys

os.environ["DEV"] = "MOCKPCI+AMD::gfx1200"
sys.path.insert(0, sys.argv[1])

from test.mockgpu.am import amgpu
from test.mockgpu.amd import amdgpu
from tinygrad.runtime.autogen.am import am

PROBE, MAP_BAR, CONFIG_READ, CONFIG_WRITE, PING = 0, 1, 3, 4, 12
BAR_READ, BAR_WRITE, ALLOCATE, MEMORY_READ, MEMORY_WRITE = range(6, 11)
BARS = {0: (1 << 40, amgpu.VRAM_SIZE), 2: (1 << 41, 0x2000), 5: (0xE000_0000, 2 << 20)}
BOARD_STATUS = 0x16061  # MP0_SMN_C2PMSG_33
repairs = set()


def repair_discovery(gpu):
    """Sizes, checksums and the graphics table's signature are left at zero."""
    start = amgpu.VRAM_SIZE - (64 << 10)
    binary = am.struct_binary_header.from_address(gpu.vram_addr + start)
    blocks, graphics = binary.table_list[am.IP_DISCOVERY], binary.table_list[am.GC]
    graphics_header = am.struct_gc_info_v2_1.from_address(gpu.vram_addr + start + graphics.offset).header
    graphics_header.table_id = am.GC_TABLE_ID
    graphics.size = graphics_header.size
    blocks.size = graphics.offset - blocks.offset
    am.struct_ip_discovery_header.from_address(gpu.vram_addr + start + blocks.offset).size = blocks.size

    def checksum(first, end):
        return sum(gpu.vram[start + first : start + end]) & 0xFFFF

    for table in (blocks, graphics):
        table.checksum = checksum(table.offset, table.offset + table.size)
    binary.binary_size = graphics.offset + graphics.size
    binary.binary_checksum = checksum(am.struct_binary_header.binary_size.offset, binary.binary_size)
    repairs.add("discovery sizes, checksums and signature")


def repair_smu_base():
    """amdgpu's header for this SMU counts its mailbox from base 1, where the mock has an older chip's value."""
    bases = amgpu.IP_BASES[am.MP1_HWIP]
    amgpu.IP_BASES[am.MP1_HWIP] = (bases[0], bases[0] + 0x200, *bases[2:])
    repairs.add("the SMU's second base address")


def repair_sdma_fence():
    """A fence stores 32 bits, and the mock's stores 64."""

    def fence(queue):
        _, address, value = struct.unpack("<IQI", ctypes.string_at(queue.base + queue.rptr[0] % queue.size, 16))
        ctypes.c_uint32.from_address(queue.gpu.translate_addr(address)).value = value
        queue.rptr[0] += 16
        repairs.add("32-bit SDMA fences")

    amdgpu.SDMAExecutor._execute_fence = fence


class Card:
    def __init__(self):
        repair_smu_base()
        self.gpu = amgpu.MockAMGPU()
        self.blocks = {type(block): block for block in self.gpu.mmio.blocks}
        self.buffers = []
        self.config = bytearray(4096)
        struct.pack_into("<HH", self.config, 0, 0x1002, 0x7590)
        struct.pack_into("<I", self.config, 0x24, BARS[5][0])
        repairs.add("PCI identity and BAR addresses")
        repair_discovery(self.gpu)
        repair_sdma_fence()

    def read_register(self, address):
        value = self.gpu.mmio[address]
        if address == BOARD_STATUS:
            repairs.add("the on-board boot's ready flag")
            return 1 << 31
        if address == self.blocks[amgpu.MockGFX].reg("regRLC_RLCS_BOOTLOAD_STATUS"):
            repairs.add("the RLC's BOOTLOAD_COMPLETE")
            return value | 1 << 31
        return value

    def write_register(self, address, value):
        self.gpu.mmio[address] = value
        smu = self.blocks[amgpu.MockSMU]
        if address == smu._c2pmsg_66 and value == 0x1F:  # GetDpmFreqByIndex
            repairs.add("the SMU's clock levels")
            asks_count = self.gpu.mmio.regs[smu._c2pmsg_82] & 0xFF == 0xFF
            self.gpu.mmio.regs[smu._c2pmsg_82] = 2 if asks_count else 2000

    def allocate(self, size):
        """Host memory, of which it returns the pages' bus addresses."""
        self.buffers.append(mmap.mmap(-1, size))
        host = ctypes.addressof(ctypes.c_char.from_buffer(self.buffers[-1]))
        pages = range(self.gpu._next_sysmem_paddr, self.gpu._next_sysmem_paddr + size, 4096)
        self.gpu._next_sysmem_paddr += 4096 * len(pages)
        self.gpu._sysmem_map |= {page: host + page - pages.start for page in pages}
        return pages

    def run_queues(self):
        while sum(queue.execute() for queue in self.gpu.queues if queue.executing):
            pass

    def read(self, bar, offset, size):
        if bar == 0:
            return ctypes.string_at(self.gpu.vram_addr + offset, size)
        return b"".join(struct.pack("<I", self.read_register(at // 4)) for at in range(offset, offset + size, 4))

    def write(self, bar, offset, data):
        if bar == 0:
            ctypes.memmove(self.gpu.vram_addr + offset, data, len(data))
        elif bar == 5:
            self.write_register(offset // 4, *struct.unpack("<I", data))
        # A write to memory may be what a queue is waiting for.
        if bar != 5:
            self.run_queues()


def serve(card, stream):
    def reply(first=0, second=0, payload=b"", failed=0):
        stream.write(struct.pack("<BQQ", failed, first, second) + payload)
        stream.flush()

    while header := stream.read(33):
        command, _, target, first, second, third = struct.unpack("<BIIQQQ", header)
        if command in (BAR_READ, BAR_WRITE):
            assert first + second <= BARS[target][1]
        if command == PROBE:
            stream.read(second)
            reply(6, 1, b"mock:0")
        elif command == PING:
            reply()
        elif command == MAP_BAR:
            reply(*BARS.get(target, (0, 0)))
        elif command == CONFIG_READ:
            reply(int.from_bytes(card.config[first : first + second], "little"))
        elif command == CONFIG_WRITE:
            card.config[first : first + second] = third.to_bytes(second, "little")
            reply()
        elif command == BAR_READ:
            reply(second, 0, card.read(target, first, second))
        elif command == BAR_WRITE:
            card.write(target, first, stream.read(second))
        elif command == ALLOCATE:
            pages = card.allocate(first)
            reply(8 * len(pages), len(card.buffers) - 1, struct.pack(f"<{len(pages)}Q", *pages))
        elif command == MEMORY_READ:
            reply(second, 0, card.buffers[target][first : first + second])
        elif command == MEMORY_WRITE:
            card.buffers[target][first : first + second] = stream.read(second)
            card.run_queues()
        else:
            reply(11, 0, b"not offered", failed=1)


def main():
    card = Card()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"remote:127.0.0.1:{listener.getsockname()[1]}", flush=True)
        # A client may connect more than once. Closing our input ends the service.
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection, connection.makefile("rwb") as stream:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                serve(card, stream)
    print(json.dumps(sorted(repairs)))


if __name__ == "__main__":
    main()
