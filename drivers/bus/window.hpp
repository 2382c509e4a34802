#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"

namespace baregpu::bus {

/// Carries out the accesses of a Window that has no pointer. A 4- or 8-byte aligned call is one access on the bus.
class WindowHandler : Pinned {
public:
  virtual ~WindowHandler() = default;
  virtual void read(std::uint64_t offset, MutableBytes out) = 0;
  /// May be posted: see PciFunction::flush.
  virtual void write(std::uint64_t offset, ByteView data) = 0;
};

/// A bounded view of memory that a device can see: part of a BAR, or DMA memory. It owns nothing.
/// Mapped memory is reached inline; anything else has a direct length of zero and goes to a handler.
class Window {
public:
  Window() = default;
  /// Mapped registers or VRAM.
  static Window over_mmio(void* pointer, std::uint64_t size);
  /// Ordinary host memory, which may be copied with any instructions.
  static Window over_memory(void* pointer, std::uint64_t size);
  static Window through(WindowHandler& handler, std::uint64_t size);

  std::uint64_t size() const { return size_; }
  Window part(std::uint64_t offset, std::uint64_t size) const;

  /// Single accesses, at naturally aligned offsets.
  std::uint32_t read32(std::uint64_t offset) const { return read_word<std::uint32_t>(offset); }
  std::uint64_t read64(std::uint64_t offset) const { return read_word<std::uint64_t>(offset); }
  void write32(std::uint64_t offset, std::uint32_t value) const { write_word(offset, value); }
  void write64(std::uint64_t offset, std::uint64_t value) const { write_word(offset, value); }

  void read(std::uint64_t offset, MutableBytes out) const;
  void write(std::uint64_t offset, ByteView data) const;
  void zero(std::uint64_t offset, std::uint64_t size) const;

private:
  template <typename Word> bool is_direct(std::uint64_t offset) const {
    return offset < direct_size_ && direct_size_ - offset >= sizeof(Word);
  }

  template <typename Word> Word read_word(std::uint64_t offset) const {
    if (is_direct<Word>(offset)) return *reinterpret_cast<const volatile Word*>(pointer_ + offset);
    Word value = 0;
    read(offset, writable_object_bytes(value));
    return value;
  }

  template <typename Word> void write_word(std::uint64_t offset, Word value) const {
    if (is_direct<Word>(offset)) {
      *reinterpret_cast<volatile Word*>(pointer_ + offset) = value;
    } else {
      write(offset, object_bytes(value));
    }
  }

  void check_range(std::uint64_t offset, std::uint64_t size) const;

  std::byte* pointer_ = nullptr;
  std::uint64_t direct_size_ = 0;
  std::uint64_t size_ = 0;
  WindowHandler* handler_ = nullptr;
  std::uint64_t handler_offset_ = 0;
  bool is_mmio_ = false;
};

/// Orders this thread's accesses as a device sees them, write-combined ones included. Needed between filling a
/// ring and moving its pointer, and between seeing a completion and reading its result.
inline void memory_barrier() {
#ifdef __x86_64__
  __builtin_ia32_mfence();
#elif defined(__aarch64__)
  // The compiler's fences cover only other processors, not devices.
  asm volatile("dsb sy" ::: "memory");
#else
#error "memory_barrier() needs this architecture's device barrier"
#endif
}

/// The same, except that a later read may pass it. That is enough around a doorbell, and far cheaper on x86.
inline void release_barrier() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#else
  memory_barrier();
#endif
}

} // namespace baregpu::bus
