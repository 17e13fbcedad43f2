#pragma once

// What the stand-ins for the CUDA runtime and for NCCL share.

#include "tests/support/emulator/emulator.h"

namespace quarot::emulator {

// The calling thread's.
int CurrentDevice();

// mprotect, for all of a device's memory.
void Protect(int device, int protection);

// Enqueue's work runs as late as events allow, and this as early. So a wait between two streams
// that is missing shows in either direction.
void EnqueueEarly(cudaStream_t stream, std::function<void()> work);

}  // namespace quarot::emulator
