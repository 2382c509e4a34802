#include "mock/nv/message_queue.hpp"

#include "base/bits.hpp"
#include "hw/nv/gsp.hpp"

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

namespace element = GSP_MSG_QUEUE_ELEMENT;
namespace rpc_header = rpc_message_header_v03_00;

constexpr std::string_view queue_block = "GSP";
constexpr std::uint64_t rpc_offset = element::rpc::whole.offset;
constexpr std::uint32_t header_version = NV_VGPU_MSG_HEADER_VERSION_MAJOR.make(NV_VGPU_MSG_HEADER_VERSION_MAJOR_TOT);
static_assert(GSP_MSG_QUEUE_ELEMENT_SIZE_MIN == page_size);
static_assert(MessageQueues::longest_payload == GSP_MSG_QUEUE_ELEMENT_SIZE_MAX - element::size_of);

/// Over whole 8-byte words, so the padding after a message counts.
std::uint32_t record_checksum(ByteView record, std::uint64_t length) {
  std::uint32_t sum = 0;
  for (std::uint64_t offset = 0; offset < align_up(length, 8); offset += 4) sum ^= load<std::uint32_t>(record, offset);
  return sum;
}

} // namespace

MessageQueues::MessageQueues(Board board, ByteView arguments) : board_(board) {
  namespace given = GSP_ARGUMENTS_CACHED::messageQueueInitArguments;
  const std::uint64_t page_count = given::pageTableEntryCount.read(arguments);
  const std::uint64_t size = page_count * page_size;
  commands_.start = given::cmdQueueOffset.read(arguments);
  status_.start = given::statQueueOffset.read(arguments);
  constexpr std::uint64_t least = GSP_MSG_QUEUE_ELEMENT_SIZE_MAX;
  if (size > 64_MiB || (commands_.start | status_.start) % page_size != 0 || commands_.start < page_count * 8 ||
      !fits_within(commands_.start, 3 * page_size, status_.start) || !fits_within(status_.start, least, size)) {
    refuse("queue-arguments", "queues at {:#x} and {:#x} do not fit in {} pages", commands_.start, status_.start,
           page_count);
  }
  // The table lies in the pages that it lists.
  pages_.push_back(given::sharedMemPhysAddr.read(arguments));
  for (std::uint64_t page = 1; page < page_count; ++page) {
    pages_.push_back(board_.memory.load<std::uint64_t>(locate(page * 8), queue_block));
  }
  if (std::ranges::any_of(pages_, [](std::uint64_t page) { return page == 0 || page % page_size != 0; })) {
    refuse("queue-arguments", "the queues' page table has an entry that is no page");
  }

  namespace tx = msgqTxHeader;
  const Bytes theirs = board_.memory.read(locate(commands_.start), tx::size_of, queue_block);
  const std::uint64_t entry_offset = tx::entryOff.read(theirs);
  const std::uint64_t rx_offset = tx::rxHdrOff.read(theirs);
  const std::uint64_t command_size = status_.start - commands_.start;
  commands_.count = tx::msgCount.read32(theirs);
  if (tx::version.read(theirs) != MSGQ_VERSION || tx::size.read(theirs) != command_size ||
      tx::msgSize.read(theirs) != page_size || rx_offset < tx::size_of || rx_offset % 4 != 0 ||
      rx_offset >= entry_offset || entry_offset != page_size || commands_.count != (command_size / page_size) - 1) {
    refuse("queue-header", "the command queue's header does not describe a ring of {:#x} bytes", command_size);
  }
  commands_.entries = commands_.start + entry_offset;

  // Not where NVIDIA's driver puts its own, since the header is there to be read.
  constexpr std::uint64_t own_rx_offset = 64;
  status_.entries = status_.start + page_size;
  status_.count = (size - status_.entries) / page_size;
  const bool is_swapped = (tx::flags.read(theirs) & MSGQ_FLAGS_SWAP_RX) != 0;
  commands_.read_pointer = commands_.start + rx_offset;
  status_.read_pointer = status_.start + own_rx_offset;
  if (is_swapped) std::swap(commands_.read_pointer, status_.read_pointer);

  Bytes ours(tx::size_of);
  tx::version.write(ours, MSGQ_VERSION);
  tx::size.write(ours, size - status_.start);
  tx::msgSize.write(ours, page_size);
  tx::msgCount.write(ours, status_.count);
  tx::flags.write(ours, MSGQ_FLAGS_SWAP_RX);
  tx::rxHdrOff.write(ours, own_rx_offset);
  tx::entryOff.write(ours, page_size);
  store32(commands_.read_pointer, 0);
  board_.memory.write(locate(status_.start), ours, queue_block);
}

Physical MessageQueues::locate(std::uint64_t offset) const {
  return in_host(pages_[offset / page_size] + (offset % page_size));
}

std::uint32_t MessageQueues::load32(std::uint64_t offset) {
  return board_.memory.load<std::uint32_t>(locate(offset), queue_block);
}

void MessageQueues::store32(std::uint64_t offset, std::uint32_t value) {
  // The driver may be another process, which must see a record before the pointer that announces it.
  bus::memory_barrier();
  board_.memory.write(locate(offset), object_bytes(value), queue_block);
}

bool MessageQueues::has_commands() {
  const auto written = board_.memory.peek32(locate(commands_.start + msgqTxHeader::writePtr.offset));
  return written && *written != commands_.position;
}

bool MessageQueues::overlaps(std::uint64_t bus_address, std::uint64_t size) const {
  return std::ranges::any_of(pages_, [&](std::uint64_t page) { return page - bus_address < size; });
}

std::optional<Message> MessageQueues::receive() {
  const std::uint32_t written = load32(commands_.start + msgqTxHeader::writePtr.offset);
  if (written >= commands_.count) refuse("queue-pointer", "the command queue's write pointer is {}", written);
  const std::uint32_t waiting = (written + commands_.count - commands_.position) % commands_.count;
  if (waiting == 0) return std::nullopt;

  const auto read_element = [&](std::uint64_t index) {
    const std::uint64_t slot = (commands_.position + index) % commands_.count;
    return board_.memory.read(locate(commands_.entries + (slot * page_size)), page_size, queue_block);
  };
  Bytes record = read_element(0);
  const std::uint64_t length = rpc_offset + rpc_header::length.at(rpc_offset).read(record);
  const std::uint64_t count = element::elemCount.read(record);
  if (length < element::size_of || length > GSP_MSG_QUEUE_ELEMENT_SIZE_MAX || count != ceil_div(length, page_size) ||
      count > waiting) {
    refuse("rpc-length", "a record of {} bytes claims {} elements, of {} written", length, count, waiting);
  }
  for (std::uint64_t index = 1; index < count; ++index) append(record, read_element(index));

  const ByteView rpc = ByteView(record).first(length).subspan(rpc_offset);
  const std::uint32_t function = rpc_header::function.read32(rpc);
  if (record_checksum(record, length) != 0) refuse("rpc-checksum", "RPC {} has a wrong checksum", function);
  if (element::seqNum.read(record) != commands_.sequence) {
    refuse("rpc-sequence", "record {} is numbered {}", commands_.sequence, element::seqNum.read(record));
  }
  if (rpc_header::signature.read(rpc) != NV_VGPU_MSG_SIGNATURE_VALID ||
      rpc_header::header_version.read(rpc) != header_version) {
    refuse("rpc-header", "RPC {} lacks the signature or the version", function);
  }
  ++commands_.sequence;
  commands_.position = (commands_.position + count) % commands_.count;
  store32(commands_.read_pointer, commands_.position);
  return Message{function, 0, rpc_header::sequence.read32(rpc), copy_bytes(rpc.subspan(rpc_header::size_of))};
}

void MessageQueues::queue_record(const Message& message, std::uint32_t function, ByteView payload) {
  const std::uint64_t length = element::size_of + payload.size();
  Bytes record(align_up(length, page_size));
  const MutableBytes rpc = MutableBytes(record).subspan(rpc_offset);
  rpc_header::header_version.write(rpc, header_version);
  rpc_header::signature.write(rpc, NV_VGPU_MSG_SIGNATURE_VALID);
  rpc_header::length.write(rpc, rpc_header::size_of + payload.size());
  rpc_header::function.write(rpc, function);
  rpc_header::rpc_result.write(rpc, message.result);
  rpc_header::rpc_result_private.write(rpc, message.result);
  rpc_header::sequence.write(rpc, message.sequence);
  std::ranges::copy(payload, record.begin() + element::size_of);
  element::seqNum.write(record, status_.sequence++);
  element::elemCount.write(record, record.size() / page_size);
  element::checkSum.write(record, record_checksum(record, length) ^ (std::exchange(damages_next_, false) ? 1 : 0));
  backlog_.push_back(std::move(record));
}

void MessageQueues::send(const Message& message) {
  ByteView rest = message.payload;
  std::uint32_t function = message.function;
  do {
    const std::uint64_t length = std::min<std::uint64_t>(rest.size(), longest_payload);
    queue_record(message, std::exchange(function, NV_VGPU_MSG_FUNCTION_CONTINUATION_RECORD), rest.first(length));
    rest = rest.subspan(length);
  } while (!rest.empty());
}

bool MessageQueues::flush() {
  for (; !backlog_.empty(); backlog_.pop_front()) {
    const std::uint32_t read = load32(status_.read_pointer);
    if (read >= status_.count) refuse("queue-pointer", "the status queue's read pointer is {}", read);
    const ByteView record = backlog_.front();
    const std::uint64_t free = (read + status_.count - status_.position - 1) % status_.count;
    if (record.size() > free * page_size) return false;
    for (std::uint64_t offset = 0; offset < record.size(); offset += page_size) {
      board_.memory.write(locate(status_.entries + (status_.position * page_size)), record.subspan(offset, page_size),
                          queue_block);
      status_.position = (status_.position + 1) % status_.count;
    }
    store32(status_.start + msgqTxHeader::writePtr.offset, status_.position);
  }
  return true;
}

} // namespace baregpu::mock::nv
