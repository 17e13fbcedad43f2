#pragma once

// A fiber is the saved state of a suspended call stack.

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

namespace quarot::emulator {

#ifdef __x86_64__

// Suspends the running fiber into `suspended`, and resumes `next`. It is several times faster than
// Boost's switch, which reloads the floating-point control words and defeats return prediction.
[[gnu::naked, gnu::noipa]] static void SwitchFiber(void*& /*suspended*/, void* /*next*/) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
      "mov %rsp, (%rdi); mov %rsi, %rsp\n"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

// `Entry` must not return.
template <void Entry()>
void* MakeFiber(std::byte* stack_end, size_t /*stack_bytes*/) {
  void** frame = reinterpret_cast<void**>(stack_end) - 8;  // 6 registers and 2 return addresses
  frame[6] = reinterpret_cast<void*>(Entry);
  frame[7] = nullptr;
  return frame;
}

#else

inline void SavePreviousFiber(boost::context::detail::transfer_t previous) {
  *static_cast<void**>(previous.data) = previous.fctx;
}

inline void SwitchFiber(void*& suspended, void* next) {
  SavePreviousFiber(boost::context::detail::jump_fcontext(next, &suspended));
}

template <void Entry()>
void* MakeFiber(std::byte* stack_end, size_t stack_bytes) {
  return boost::context::detail::make_fcontext(stack_end, stack_bytes, [](auto previous) {
    SavePreviousFiber(previous);
    Entry();
  });
}

#endif

}  // namespace quarot::emulator
