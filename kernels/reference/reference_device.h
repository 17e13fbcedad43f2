#pragma once

#include <memory>

#include "kernels/device.h"

namespace quarot {

// Every operation as its plain scalar definition. Other devices are tested against it.
std::unique_ptr<Device> MakeReferenceDevice();

// x = R x, or the inverse, by the definition of R's entries.
void ReferenceRotate(const Rotation& rotation, bool inverse, float* x);

DrawResult ReferenceSample(const LogitRows& logits, int row, const Draw& draw,
                           const SamplerState& state);

}  // namespace quarot
