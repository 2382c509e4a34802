#include "tensor/models/chunk_reader.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"

#include <algorithm>
#include <fcntl.h>
#include <liburing.h>

namespace baregpu::models {

ChunkReader::ChunkReader(const InputFile& file) : file_(file), ring_(std::make_unique<io_uring>()) {
  if (const int status = io_uring_queue_init(max_pending, ring_.get(), 0); status != 0) {
    log(LogLevel::info, "no io_uring ({}), so {} gets plain reads", describe_errno(-status), file.path());
    ring_.reset();
    return;
  }
  uses_ring_ = true;
  direct_ = FileDescriptor(::open(file.path().c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
  if (!direct_) log(LogLevel::info, "no O_DIRECT ({}) for {}", describe_errno(errno), file.path());
}

ChunkReader::~ChunkReader() {
  while (in_flight_ > 0 && reap()) {
  }
  if (ring_) io_uring_queue_exit(ring_.get());
}

std::string_view ChunkReader::method() const {
  if (!uses_ring_) return "read";
  return direct_ ? "io_uring+O_DIRECT" : "io_uring";
}

void ChunkReader::start(std::uint64_t offset, MutableBytes into) {
  BAREGPU_ASSERT(pending_.size() < max_pending && offset < file_.size());
  Read& read = pending_.emplace_back(Read{offset, into, 0});
  if (!uses_ring_) return;
  io_uring_sqe* request = io_uring_get_sqe(ring_.get());
  io_uring_prep_read(request, direct_ ? direct_.get() : file_.descriptor(), into.data(), into.size(), offset);
  io_uring_sqe_set_data(request, &read);
  uses_ring_ = io_uring_submit(ring_.get()) == 1;
  if (!uses_ring_) return;
  read.result.reset();
  ++in_flight_;
}

void ChunkReader::finish() {
  const Read& read = pending_.front();
  while (!read.result) {
    if (!reap()) fail(ErrorKind::io, "io_uring stopped answering while reading {}", file_.path());
  }
  // Some file systems refuse only the read itself. A real error comes again from the plain read, with its name.
  if (*read.result < 0) uses_ring_ = false;
  const MutableBytes wanted = read.into.first(std::min(read.into.size(), file_.size() - read.offset));
  const std::uint64_t done = std::min<std::uint64_t>(std::max(*read.result, 0), wanted.size());
  file_.read(read.offset + done, wanted.subspan(done));
  pending_.pop_front();
}

bool ChunkReader::reap() {
  io_uring_cqe* completion = nullptr;
  const int status = io_uring_wait_cqe(ring_.get(), &completion);
  if (status != 0) return status == -EINTR;
  static_cast<Read*>(io_uring_cqe_get_data(completion))->result = completion->res;
  io_uring_cqe_seen(ring_.get(), completion);
  --in_flight_;
  return true;
}

} // namespace baregpu::models
