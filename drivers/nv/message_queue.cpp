#include "drivers/nv/message_queue.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/gsp.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;
namespace element_of = GSP_MSG_QUEUE_ELEMENT;
namespace rpc_of = rpc_message_header_v03_00;

// The memory is a page that lists all its pages, and then the two rings.
constexpr std::uint32_t table_size = 4_KiB;
constexpr std::uint32_t ring_size = 256_KiB;
constexpr std::uint32_t element_size = GSP_MSG_QUEUE_ELEMENT_SIZE_MIN;
constexpr std::uint32_t max_record_payload = GSP_MSG_QUEUE_ELEMENT_SIZE_MAX - element_of::size_of;
constexpr std::uint32_t rpc_offset = element_of::rpc::whole.offset;

/// Zero for an intact record. What follows the record is counted up to a multiple of 8 bytes.
std::uint32_t checksum(ByteView record, std::uint64_t size) {
  std::uint64_t sum = 0;
  for (std::uint64_t offset = 0; offset < size; offset += 8) sum ^= load<std::uint64_t>(record, offset);
  return high32(sum) ^ low32(sum);
}

} // namespace

bus::Window MessageQueues::Ring::element(std::uint32_t ahead) const {
  return memory.part(first_element + (((position + ahead) % element_count) * element_size), element_size);
}

MessageQueues::MessageQueues(const Card& card)
    : card_(card), memory_(card.function().allocate_dma(table_size + (2 * ring_size), bus::DmaLayout::scattered)) {
  const bus::Window window = memory_->window();
  const std::vector<std::uint64_t> pages = page_addresses(*memory_);
  window.write(0, std::as_bytes(std::span(pages)));
  commands_ = {.memory = window.part(table_size, ring_size),
               .first_element = element_size,
               .element_count = (ring_size / element_size) - 1,
               .read_pointer = msgqTxHeader::size_of};
  replies_ = {.memory = window.part(table_size + ring_size, ring_size)};

  Bytes header(msgqTxHeader::size_of);
  msgqTxHeader::version.write(header, MSGQ_VERSION);
  msgqTxHeader::size.write(header, ring_size);
  msgqTxHeader::msgSize.write(header, element_size);
  msgqTxHeader::msgCount.write(header, commands_.element_count);
  msgqTxHeader::flags.write(header, MSGQ_FLAGS_SWAP_RX);
  msgqTxHeader::rxHdrOff.write(header, commands_.read_pointer);
  msgqTxHeader::entryOff.write(header, commands_.first_element);
  commands_.memory.write(0, header);
}

void MessageQueues::describe(MutableBytes arguments) const {
  namespace queues = GSP_ARGUMENTS_CACHED::messageQueueInitArguments;
  queues::sharedMemPhysAddr.write(arguments, memory_->segments().front().address.value);
  queues::pageTableEntryCount.write(arguments, (table_size + (2 * ring_size)) / bus::dma_page_size);
  queues::cmdQueueOffset.write(arguments, table_size);
  queues::statQueueOffset.write(arguments, table_size + ring_size);
}

void MessageQueues::send(std::uint32_t function, ByteView payload) {
  BAREGPU_ASSERT(payload.size() <= max_record_payload);
  const std::uint32_t count = ceil_div(element_of::size_of + payload.size(), element_size);
  Bytes record(count * element_size);
  const MutableBytes header = element_of::rpc::whole.writable_view(record);
  rpc_of::header_version.write(header, NV_VGPU_MSG_HEADER_VERSION_MAJOR.make(NV_VGPU_MSG_HEADER_VERSION_MAJOR_TOT));
  rpc_of::signature.write(header, NV_VGPU_MSG_SIGNATURE_VALID);
  rpc_of::length.write(header, rpc_of::size_of + payload.size());
  rpc_of::function.write(header, function);
  rpc_of::rpc_result.write(header, NV_VGPU_MSG_RESULT_RPC_PENDING);
  rpc_of::rpc_result_private.write(header, NV_VGPU_MSG_RESULT_RPC_PENDING);
  std::copy(payload.begin(), payload.end(), record.begin() + element_of::size_of);
  element_of::seqNum.write(record, commands_.sequence);
  element_of::elemCount.write(record, count);
  element_of::checkSum.write(record, checksum(record, record.size()));

  poll(card_.clock(), step_timeout, "room in GSP's command queue", [&] {
    const std::uint32_t read = link_replies() ? replies_.memory.read32(replies_.read_pointer) : 0;
    // One element stays free, so that a full ring differs from an empty one.
    if ((read + commands_.element_count - commands_.position - 1) % commands_.element_count >= count) return true;
    card_.check_link();
    return false;
  });
  for (std::uint32_t index = 0; index < count; ++index) {
    commands_.element(index).write(0, ByteView(record).subspan(index * element_size, element_size));
  }
  ++commands_.sequence;
  commands_.position = (commands_.position + count) % commands_.element_count;
  bus::memory_barrier();
  commands_.memory.write32(msgqTxHeader::writePtr.offset, commands_.position);
  bus::memory_barrier();
  card_.write(NV_PGSP_QUEUE_HEAD(0), 0);
  card_.function().flush();
}

/// GSP writes its ring's header as it starts, in no particular order, so a header that makes no sense is not ready.
bool MessageQueues::link_replies() {
  if (replies_.element_count != 0) return true;
  std::array<std::byte, msgqTxHeader::size_of> header{};
  replies_.memory.read(0, header);
  const std::uint32_t first_element = msgqTxHeader::entryOff.read32(header);
  const std::uint32_t read_pointer = msgqTxHeader::rxHdrOff.read32(header);
  const std::uint32_t count = msgqTxHeader::msgCount.read32(header);
  if (msgqTxHeader::size.read(header) != ring_size || msgqTxHeader::msgSize.read(header) != element_size ||
      (msgqTxHeader::flags.read(header) & MSGQ_FLAGS_SWAP_RX) == 0 || read_pointer < header.size() ||
      read_pointer % 4 != 0 || read_pointer >= first_element || first_element >= ring_size ||
      count != (ring_size - first_element) / element_size) {
    return false;
  }
  replies_.first_element = first_element;
  replies_.read_pointer = read_pointer;
  replies_.element_count = count;
  return count != 0;
}

std::optional<GspMessage> MessageQueues::receive() {
  if (!link_replies()) return std::nullopt;
  const std::uint32_t written = replies_.memory.read32(msgqTxHeader::writePtr.offset);
  if (written == replies_.position) return std::nullopt;
  if (written >= replies_.element_count) fail(ErrorKind::device_fault, "GSP's write pointer is {:#x}", written);
  bus::memory_barrier();

  const std::uint32_t available = (written + replies_.element_count - replies_.position) % replies_.element_count;
  const std::uint32_t count = replies_.element(0).read32(element_of::elemCount.offset);
  if (count == 0 || count > GSP_MSG_QUEUE_ELEMENT_SIZE_MAX / element_size) {
    fail(ErrorKind::device_fault, "a message from GSP claims {} queue elements", count);
  }
  if (count > available) return std::nullopt;
  Bytes record(count * element_size);
  for (std::uint32_t index = 0; index < count; ++index) {
    replies_.element(index).read(0, MutableBytes(record).subspan(index * element_size, element_size));
  }
  replies_.position = (replies_.position + count) % replies_.element_count;
  bus::memory_barrier();
  commands_.memory.write32(commands_.read_pointer, replies_.position);
  const std::uint32_t expected_sequence = replies_.sequence++;

  const ByteView header = element_of::rpc::whole.view(record);
  const std::uint32_t function = rpc_of::function.read32(header);
  const std::uint64_t size = rpc_offset + rpc_of::length.read(header);
  if (size < element_of::size_of || size > record.size()) {
    fail(ErrorKind::device_fault, "message {:#x} from GSP claims {} bytes in {} queue elements", function, size, count);
  }
  if (checksum(record, size) != 0)
    fail(ErrorKind::device_fault, "message {:#x} from GSP has a wrong checksum", function);
  if (element_of::seqNum.read(record) != expected_sequence) {
    fail(ErrorKind::device_fault, "message {:#x} from GSP has the sequence number {}, not {}", function,
         element_of::seqNum.read(record), expected_sequence);
  }
  return GspMessage{function, rpc_of::rpc_result.read32(header),
                    Bytes(record.begin() + element_of::size_of, record.begin() + size)};
}

} // namespace baregpu::nv
