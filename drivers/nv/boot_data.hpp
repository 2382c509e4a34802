#pragma once

#include "drivers/nv/chip.hpp"
#include "drivers/nv/message_queue.hpp"

namespace baregpu::nv {

/// What GSP and its loaders read from host memory. It stays for as long as GSP runs.
class BootData {
public:
  BootData(const Card& card, const Chip& chip, const fw::GspFirmware& firmware, const MessageQueues& queues);

  /// The list of memory regions that GSP's operating system, libos, starts with.
  std::uint64_t libos_arguments() const { return libos_arguments_.address(); }
  std::uint32_t app_version() const { return app_version_; }

  /// A GspFwWprMeta with the images and the sizes of the heaps. Placing them in VRAM is left to the boot path.
  const Bytes& wpr_description() const { return wpr_description_; }

private:
  std::unique_ptr<bus::DmaBuffer> image_; ///< Three levels of tables, and then the pages that they list.
  BootBuffer signature_;
  BootBuffer bootloader_;
  std::vector<BootBuffer> regions_;
  BootBuffer libos_arguments_;
  std::uint32_t app_version_;
  Bytes wpr_description_;
};

/// Puts the two messages that GSP expects to find when it starts into its queue.
void queue_first_messages(const Card& card, const Chip& chip, MessageQueues& queues);

} // namespace baregpu::nv
