"""Our boot against tinygrad's, which is known to work on cards, on the same mock and the same firmware.

Every difference in the final value of a register or field, and in the PSP's and SMU's messages or their order, must be
listed in amd_boot_differences.toml with its reason.
"""

import pytest
from amd_boot_log import Boot, differences, up_to_shutdown
from boot_comparison import check_listed, record, record_our_boot


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["gfx1100", "gfx1200", "gfx1201", "gfx942", "gfx950"])
def test_every_difference_from_tinygrad_has_a_reason(baregpu, real_firmware, chip):
    ours = Boot(up_to_shutdown(record_our_boot(baregpu, real_firmware, chip)))
    theirs = Boot(record(baregpu, real_firmware, chip, lambda mock: mock.run_tinygrad("boot", "die")))
    assert len(theirs.written) > 250
    assert len(theirs.messages) > 15
    check_listed(differences(ours, theirs), "amd_boot_differences.toml", chip)


def test_the_comparison_sees_fields_omissions_and_order():
    ours = Boot("""
        access: read gc.0 LEFT_ALONE 0x1 ON=0x1
        access: write gc.0 LEFT_ALONE 0x1 ON=0x1
        access: write gc.1 CONTROL[2] 0x3 A=0x1 B=0x1
        access: write gc.0 BASE 0x5
        access: psp FIRST
        access: smu Second 0x1
        access: smu Third 0x1
    """)
    theirs = Boot("""
        access: write gc.1 CONTROL[2] 0x3 A=0x1 B=0x1
        access: write gc.1 CONTROL[2] 0x1 A=0x1 B=0x0
        access: smu Second 0x1
        access: psp FIRST
    """)
    assert differences(ours, theirs) == [
        "gc BASE only ours=0x5",
        "gc CONTROL.B ours=0x1 theirs=0x0",
        "order: psp FIRST < smu Second 0x1",
        "smu Third 0x1 only ours",
    ]
