#include "base/file.hpp"
#include "base/random.hpp"
#include "fw/decompress.hpp"
#include "fw/source.hpp"
#include "tests/support/support.hpp"

#include <lzma.h>
#include <zstd.h>

#include <sys/stat.h>
#include <unistd.h>

using namespace baregpu;
using test::check_error;

namespace {

Bytes pack_zstd(ByteView plain) {
  Bytes packed(ZSTD_compressBound(plain.size()));
  packed.resize(ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), 1));
  return packed;
}

Bytes pack_xz(ByteView plain) {
  Bytes packed(lzma_stream_buffer_bound(plain.size()));
  std::size_t size = 0;
  REQUIRE(lzma_easy_buffer_encode(0, LZMA_CHECK_CRC32, nullptr, reinterpret_cast<const std::uint8_t*>(plain.data()),
                                  plain.size(), reinterpret_cast<std::uint8_t*>(packed.data()), &size,
                                  packed.size()) == LZMA_OK);
  packed.resize(size);
  return packed;
}

} // namespace

TEST_CASE("packed data unpacks up to the limit and no further") {
  for (const auto pack : {pack_zstd, pack_xz}) {
    for (const std::size_t size : {1, 256 << 10, (256 << 10) + 1, 1 << 20}) {
      const Bytes plain(size, std::byte{7});
      CHECK((fw::decompress(pack(plain), size) == plain));
      check_error(ErrorKind::bad_input, "limit", [&] { fw::decompress(pack(plain), size - 1); });
    }
  }
}

TEST_CASE("every truncation of packed data is refused") {
  for (const auto pack : {pack_zstd, pack_xz}) {
    const Bytes packed = pack(Random(1).bytes(100));
    for (std::size_t size = 6; size < packed.size(); ++size) {
      check_error(ErrorKind::bad_input, "truncated",
                  [&] { fw::decompress(copy_bytes(ByteView(packed).first(size)), 1000); });
    }
  }
}

TEST_CASE("a folder gives plain, packed and linked files, and names what is wrong with the others") {
  const TemporaryFolder tree;
  const Bytes plain = Random(2).bytes(5000);
  write_file(tree / "a.bin", plain);
  write_file(tree / "a.bin.zst", pack_zstd(text_bytes("shadowed")));
  write_file(tree / "b.bin.zst", pack_zstd(plain));
  write_file(tree / "c.bin.xz", pack_xz(plain));
  write_file(tree / "cut.bin.xz", ByteView(pack_xz(plain)).first(100));
  REQUIRE(::symlink("c.bin.xz", (tree / "d.bin.xz").c_str()) == 0);
  REQUIRE(::symlink("nowhere", (tree / "dangling.bin").c_str()) == 0);
  REQUIRE(::mkfifo((tree / "pipe.bin").c_str(), 0600) == 0);

  const auto source = fw::Source::directory(tree.path());
  for (const char* name : {"a.bin", "b.bin", "c.bin", "d.bin"}) CHECK((source.load(name).bytes == plain));
  CHECK(!source.find("e.bin"));
  check_error(ErrorKind::firmware, "dangling.bin is missing", [&] { source.load("dangling.bin"); });
  check_error(ErrorKind::firmware, "cut.bin.xz: the xz data is truncated", [&] { source.load("cut.bin"); });
  check_error(ErrorKind::firmware, "pipe.bin is not a regular file", [&] { source.load("pipe.bin"); });
}

TEST_CASE("strict mode refuses an unknown hash, except from memory") {
  const fw::File file{"amdgpu/sdma_6_0_0.bin", "there", Bytes(8)};
  auto folder = fw::Source::directory("there");
  folder.set_strict(true);
  check_error(ErrorKind::firmware, "strict", [&] { folder.check_hash(file); });

  auto memory = fw::Source::supplied("memory", [](const std::string&) { return std::nullopt; });
  memory.set_strict(true);
  CHECK_NOTHROW(memory.check_hash(file));
  check_error(ErrorKind::firmware, "x.bin is missing: not found in memory", [&] { memory.load("x.bin"); });
}
