add_library(quarot_kernels STATIC layout.cc host_device.cc reference/reference_device.cc
            reference/sampling.cc cpu/sampling.cc cpu/cpu_device.cc cpu/kernel_table.cc cpu/thread_pool.cc)
target_include_directories(quarot_kernels PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(quarot_kernels PUBLIC Threads::Threads)

# A multiply and an add are fused only where the source says so. Otherwise two instances of one
# template could round differently, and an answer would depend on its batch.
target_compile_options(quarot_kernels PRIVATE -ffp-contract=off -fno-math-errno)

# Optimized in every build type, so that no shared inline function is emitted with these flags.
function(quarot_instruction_set name)
  target_sources(quarot_kernels PRIVATE cpu/simd/${name}.cc)
  set_source_files_properties(cpu/simd/${name}.cc PROPERTIES COMPILE_OPTIONS "-O2;${ARGN}")
endfunction()

quarot_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mprfchw)
  quarot_instruction_set(avx2 ${avx2})
  quarot_instruction_set(avx_vnni ${avx2} -mavxvnni)
  quarot_instruction_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
endif()

# A program links quarot_cuda itself. The libraries in between leave it open, so that the tests can
# link the same code to an emulator.
if(CMAKE_CUDA_COMPILER_LOADED)
  add_subdirectory(cuda)
else()
  add_library(quarot_cuda INTERFACE)
endif()
