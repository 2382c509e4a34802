"""Turns the allow-lists in hw/allow and the vendors' headers into the C++ under hw/."""
