"""Our boot against tinygrad's, which is known to work on cards, on the same mock and the same firmware.

Every difference in the final value of a register, and in the firmware run, the RPCs sent or their order, must be listed
in nvidia_boot_differences.toml with its reason.
"""

import pytest
from boot_comparison import check_listed, record, record_our_boot
from nvidia_boot_log import Boot, differences, up_to_shutdown
from tinygrad_nvidia_peer import run_tinygrad


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["ga102", "ad102", "gb202"])
def test_every_difference_from_tinygrad_has_a_reason(baregpu, real_firmware, chip):
    ours = Boot(up_to_shutdown(record_our_boot(baregpu, real_firmware, chip)))
    theirs = Boot(record(baregpu, real_firmware, chip, lambda mock: run_tinygrad(mock, "die")))
    assert len(theirs.written) > 5
    assert len(theirs.messages) > 30
    check_listed(differences(ours, theirs), "nvidia_boot_differences.toml", chip)


def test_the_comparison_sees_values_omissions_and_order():
    ours = Boot("""
        mock BAR0: write 0x840040 0x1
        mock BAR0: write 0x840104 0x100
        mock GSP: ran booter_load
        mock BAR0: write 0x840040 0x2
        mock BAR0: write 0x100c10 0x5
        mock GSP: rpc 65
        mock GSP: rpc 103
        mock GSP: alloc 0x80
        mock GSP: alloc 0x80
    """)
    theirs = Boot("""
        mock BAR0: write 0x840040 0x2
        mock BAR0: write 0x840104 0x100
        mock GSP: ran booter_load
        mock BAR0: write 0x840040 0x2
        mock GSP: alloc 0x80
        mock GSP: rpc 65
    """)
    assert differences(ours, theirs) == [
        "PFB_NISO_FLUSH_SYSMEM_ADDR only ours=0x5",
        "alloc NV01_DEVICE_0 ours=2 theirs=1",
        "booter_load: sec2 MAILBOX0 ours=0x1 theirs=0x2",
        "order: rpc GET_GSP_STATIC_INFO < alloc NV01_DEVICE_0",
    ]
