// Loads a file of weights on a device and saves it as safetensors, for checks against other readers and writers.
#include <baregpu/open.hpp>
#include <baregpu/weights.hpp>

#include <cstdio>

int main(int count, char** words) {
  if (count != 4) {
    std::fputs("usage: convert_weights DEVICE INPUT OUTPUT\n", stderr);
    return 2;
  }
  try {
    const baregpu::Device device = baregpu::open_device(words[1]);
    baregpu::save_safetensors(words[3], baregpu::load_weights(words[2], device));
    device.close();
  } catch (const baregpu::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
  return 0;
}
