#include "mock/nv/pushbuffer.hpp"

#include "hw/nv/methods.hpp"
#include "mock/nv/model.hpp"
#include "mock/nv/refusal.hpp"

#include <utility>

namespace baregpu::mock::nv {

void PushbufferParser::feed(Bytes segment) {
  segment_ = std::move(segment);
  position_ = 0;
}

std::optional<Method> PushbufferParser::next() {
  while (position_ < segment_.size()) {
    const auto word = load<std::uint32_t>(segment_, std::exchange(position_, position_ + 4));
    if (remaining_ != 0) {
      --remaining_;
      const Method method{upcoming_.subchannel, upcoming_.address, word};
      if (stride_ != Stride::never) upcoming_.address += 4;
      if (stride_ == Stride::once) stride_ = Stride::never;
      return method;
    }
    if (word == NVC56F_DMA_NOP) continue;
    upcoming_ = {NVC56F_DMA_METHOD_SUBCHANNEL.get(word), NVC56F_DMA_METHOD_ADDRESS.get(word) * 4};
    switch (NVC56F_DMA_SEC_OP.get(word)) {
    case NVC56F_DMA_SEC_OP_INC_METHOD: stride_ = Stride::always; break;
    case NVC56F_DMA_SEC_OP_NON_INC_METHOD: stride_ = Stride::never; break;
    case NVC56F_DMA_SEC_OP_ONE_INC: stride_ = Stride::once; break;
    case NVC56F_DMA_SEC_OP_IMMD_DATA_METHOD:
      return Method{upcoming_.subchannel, upcoming_.address, NVC56F_DMA_IMMD_DATA.get(word)};
    case NVC56F_DMA_SEC_OP_END_PB_SEGMENT: position_ = segment_.size(); return std::nullopt;
    default: refuse("pushbuffer-word", "{:#010x} is no method header", word);
    }
    remaining_ = NVC56F_DMA_METHOD_COUNT.get(word);
  }
  return std::nullopt;
}

} // namespace baregpu::mock::nv
