#pragma once

#include <baregpu/tensor.hpp>

#include <map>

/// Files of named tensors. Damage, or a size past the limits in docs/language-models.md, is ErrorKind::bad_input.
namespace baregpu {

/// Reads a safetensors file, the ".index.json" of a sharded set, or a GGUF file. A quantised tensor comes as f32
/// that is not computed yet, so that the kernel which uses it can unpack it.
std::map<std::string, Tensor> load_weights(const std::string& path, const Device& device);

/// Readers, and a crash, see either the old file or all of the new one.
void save_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors);

} // namespace baregpu
