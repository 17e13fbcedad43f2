#include "kernels/cuda/cuda_device.h"
#include "tests/kernels/devices.h"

namespace quarot {

std::vector<NamedDevice> DevicesUnderTest() {
  return {{"gpu", [] { return MakeCudaDevice(0); }}};
}

}  // namespace quarot
