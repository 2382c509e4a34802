#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"
#include "mock/core/complaint.hpp"

#include <cstdlib>
#include <map>
#include <memory>
#include <utility>

namespace baregpu::mock {

/// A kernel as its user loaded it.
struct KernelSource {
  std::string name;
  Bytes program;
};

/// Knows where buffers end, which are freed, and which of their bytes have been written. Page tables show none of
/// this, so the driver's process has to say; memory that it says nothing of is not checked.
class BufferChecker : Pinned {
public:
  /// Addresses that are all alike to a kernel.
  struct Region {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    /// Past the end of a buffer, or in a freed one.
    bool is_flawed = false;
    /// If not null, a mark for each byte from `start`: 0 until it is written. The caller sets those that it writes.
    std::uint8_t* written = nullptr;
  };

  /// Until the next call, which has an empty name, new buffers hold this kernel.
  void note_loading(std::string_view kernel, ByteView program);
  void add(std::uint64_t address, std::uint64_t size, std::uint64_t capacity);
  /// Any range, from the host or a copy engine.
  void note_written(std::uint64_t address, std::uint64_t size);
  void note_freed(std::uint64_t address) noexcept;
  void remove(std::uint64_t address) noexcept;
  void clear() noexcept;
  std::size_t buffer_count() const { return buffers_.size(); }

  /// All that is known of a kernel's fault, of which a card tells its driver only a part.
  void note_fault(std::string description) { fault_ = std::move(description); }
  /// The last one, once. Empty if there is none.
  std::string take_fault() { return std::exchange(fault_, {}); }

  /// The marks last until any call but this and the const ones.
  Region region(std::uint64_t address);
  /// Drops the marks of buffers that kernels have written to the end. Call it between runs of kernels.
  void settle();

  /// For an access to a flawed region, or a read of bytes that were never written.
  Complaint explain(std::uint64_t address, bool writes) const;
  /// The address, and where it lies in its buffer if it is in one.
  std::string describe(std::uint64_t address) const;
  /// The kernel whose code lies at `address`, or null.
  std::shared_ptr<const KernelSource> kernel_at(std::uint64_t address) const;

private:
  struct FreeMarks {
    void operator()(std::uint8_t* marks) const { std::free(marks); }
  };

  struct Buffer {
    std::uint64_t size = 0;
    std::uint64_t capacity = 0;
    std::shared_ptr<const KernelSource> kernel;
    bool is_freed = false;
    /// Everything before this has been written. There are marks only while that is not all, and once they are needed.
    std::uint64_t written_to = 0;
    std::unique_ptr<std::uint8_t, FreeMarks> marks;

    std::uint8_t* need_marks();
    void settle();
  };
  using Buffers = std::map<std::uint64_t, Buffer>;

  Buffers::const_iterator find(std::uint64_t address) const;

  Buffers buffers_;
  std::vector<std::uint64_t> unsettled_;
  std::shared_ptr<const KernelSource> loading_;
  std::string fault_;
};

/// A base for the cards whose kernels are checked.
class ChecksBuffers {
public:
  BufferChecker& buffer_checker() { return buffer_checker_; }

private:
  BufferChecker buffer_checker_;
};

} // namespace baregpu::mock
