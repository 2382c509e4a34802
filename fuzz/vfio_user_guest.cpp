#include "fuzz/vfio_user_guest.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "fuzz/scratch.hpp"
#include "fuzz/target.hpp"

#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

namespace baregpu::fuzz {
namespace {

enum Attachment : std::uint8_t { nothing, memory, interrupt, too_many, attachment_count };

constexpr std::size_t most_descriptors = 9;
constexpr std::uint32_t memory_size = 64_KiB;
/// So few that they fit in the socket's buffer, whether or not the server reads them.
constexpr int most_pieces = 32;

void require(bool succeeded, std::string_view what) {
  if (!succeeded) report_finding(fmt::format("cannot {}: {}", what, describe_errno(errno)));
}

FileDescriptor connect_to(const std::string& path) {
  FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  require(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "connect");
  return socket;
}

void send_piece(int socket, Bytes piece, const std::vector<int>& descriptors) {
  const std::size_t size = descriptors.size() * sizeof(int);
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
  store(control, 0, cmsghdr{.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS});
  std::ranges::copy(std::as_bytes(std::span(descriptors)), control.begin() + CMSG_LEN(0));
  iovec data{piece.data(), piece.size()};
  const msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = size == 0 ? 0 : CMSG_SPACE(size)};
  require(::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == std::ssize(piece), "send");
}

} // namespace

void act_as_guest(mock::ServedCard& served, Input& input) {
  const std::string path = scratch_folder() + "/socket";
  const auto server = mock::serve_vfio_user(served, path);
  const FileDescriptor socket = connect_to(path);
  const FileDescriptor ram(::memfd_create("guest", MFD_CLOEXEC));
  const FileDescriptor event(::eventfd(0, EFD_CLOEXEC));
  const FileDescriptor stop(::eventfd(0, EFD_CLOEXEC));
  require(event && stop && ::ftruncate(ram.get(), memory_size) == 0, "make the guest's descriptors");

  const std::array<std::vector<int>, attachment_count> attachments{
      {{}, {ram.get()}, {event.get()}, std::vector<int>(most_descriptors, ram.get())}};
  for (int piece = 0; piece < most_pieces && !input.empty(); ++piece) {
    const std::vector<int>& descriptors = input.pick(attachments);
    send_piece(socket.get(), copy_bytes(input.take_bytes(input.take<std::uint8_t>())), descriptors);
  }
  ::shutdown(socket.get(), SHUT_WR);

  // The server hangs up when it has read everything, or has had enough.
  std::thread reader([&] {
    std::array<std::byte, 16_KiB> replies;
    while (::read(socket.get(), replies.data(), replies.size()) > 0 || errno == EINTR) errno = 0;
    ::eventfd_write(stop.get(), 1);
  });
  server->run(stop.get());
  reader.join();
}

Bytes guest_seed() {
  Bytes seed;
  const auto add = [&](std::uint32_t command, std::initializer_list<std::uint32_t> body,
                       Attachment attachment = nothing) {
    const std::uint32_t size = low32(4 * (4 + body.size()));
    append(seed, make_seed({attachment, size}, object_bytes(std::array<std::uint32_t, 4>{command << 16, size, 0, 0})));
    append(seed, std::as_bytes(std::span(body)));
  };
  constexpr std::uint32_t config = VFIO_PCI_CONFIG_REGION_INDEX;
  constexpr std::uint32_t trigger = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
  add(1, {0});                                                    // The version.
  add(4, {16, 0, 0, 0});                                          // What the device,
  add(5, {32, 0, 0, 0, 0, 0, 0, 0});                              // a region
  add(7, {16, 0, VFIO_PCI_MSI_IRQ_INDEX, 0});                     // and an interrupt are like.
  add(8, {20, trigger, VFIO_PCI_MSI_IRQ_INDEX, 0, 1}, interrupt); // Where interrupts go.
  add(2, {32, 3, 0, 0, 0x10'0000, 0, memory_size, 0}, memory);    // Map memory.
  add(10, {PCI_COMMAND, 0, config, 2, 6});                        // Write and
  add(9, {0, 0, config, 7});                                      // read config space,
  add(10, {0x1700, 0, 0, 4, 1});                                  // and then
  add(9, {0x1700, 0, 0, 4});                                      // a BAR.
  add(3, {24, 0, 0x10'0000, 0, memory_size, 0});                  // Unmap memory.
  return seed;
}

} // namespace baregpu::fuzz
