#pragma once

#include "mock/nv/board.hpp"

#include <unordered_map>

namespace baregpu::mock::nv {

struct Translation {
  Physical physical;
  std::uint64_t length = 0; ///< To the end of the page.
  bool is_read_only = false;
  bool is_privileged = false;
  bool is_cached = false;
};

/// Walks page tables of version 2 or 3. Its TLB holds whole lines of entries, invalid ones too, until it is told to
/// drop them: so a new mapping needs an invalidation as much as a removed one does.
class Mmu : Pinned {
public:
  explicit Mmu(Board board) : board_(board) {}

  /// A Refusal with a page fault if nothing is mapped there.
  Translation translate(Physical root, std::uint64_t address, DmaAccess access, std::string_view who);
  /// Of every address space if there is no root.
  void invalidate(std::optional<Physical> root, bool directories_too = true);

  /// The lowest address bit that each level of directories decodes, from the root.
  std::span<const unsigned> directory_shifts() const;
  /// The table that a directory entry points to, for the levels above the last.
  std::optional<Physical> table_under(std::uint64_t entry) const;

private:
  struct Line {
    std::array<std::uint64_t, 16> entries{};
    bool is_directory = false;
  };
  using Lines = std::unordered_map<std::uint64_t, Line>;
  class Walk;

  Board board_;
  std::map<Physical, Lines> tlb_;
};

/// One unit's view of an address space, for the length of one event.
class VirtualMemory {
public:
  VirtualMemory(Board board, Mmu& mmu, Physical root, std::string_view who)
      : board_(board), mmu_(mmu), root_(root), who_(who) {}

  /// As an unprivileged engine is allowed.
  Translation translate(std::uint64_t address, DmaAccess access);
  void read(std::uint64_t address, MutableBytes out);
  Bytes read(std::uint64_t address, std::uint64_t size);
  void write(std::uint64_t address, ByteView data);
  template <typename T> T load(std::uint64_t address) {
    T value{};
    read(address, writable_object_bytes(value));
    return value;
  }
  void copy(std::uint64_t to, std::uint64_t from, std::uint64_t size);
  /// Stops at the first difference, so what follows that need not be mapped.
  bool holds(std::uint64_t address, ByteView expected);
  std::byte* pointer(std::uint64_t address, DmaAccess access);
  /// For memory that the host changes while the GPU watches it: refuses host memory that the GPU's L2 may keep.
  void check_uncached(std::uint64_t address, std::string_view what);

private:
  template <typename Visit> void each_piece(std::uint64_t address, std::uint64_t size, DmaAccess access, Visit visit);

  Board board_;
  Mmu& mmu_;
  Physical root_;
  std::string_view who_;
};

} // namespace baregpu::mock::nv
