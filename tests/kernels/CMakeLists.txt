# The tests that every Device must pass. A program that links them defines DevicesUnderTest. A GPU
# has other tensor types and layouts, so tests/gpu has its tests of the other operations.
add_library(device_tests OBJECT devices.cc device_sample.cc)
target_compile_options(device_tests PRIVATE -O1)
target_link_libraries(device_tests PUBLIC quarot_kernels GTest::gtest)

add_executable(kernels_test cpu_test.cc device_attention.cc device_fused.cc device_linear.cc)
target_compile_options(kernels_test PRIVATE -O1)
target_link_libraries(kernels_test PRIVATE device_tests absl::strings GTest::gtest_main)
gtest_discover_tests(kernels_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(emulated_kernels OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/simd/avx512.cc
              ${PROJECT_SOURCE_DIR}/kernels/cpu/simd/avx_vnni.cc)
  target_compile_options(emulated_kernels PRIVATE -O0 -mavx2 -mfma -mf16c -ffp-contract=off
                         -fno-strict-aliasing -Wno-psabi
                         -include ${CMAKE_CURRENT_SOURCE_DIR}/emulated_intrinsics.h)
  target_compile_definitions(emulated_kernels PRIVATE kAvx512Kernels=kEmulatedAvx512Kernels
                             kAvxVnniKernels=kEmulatedAvxVnniKernels)
  target_link_libraries(emulated_kernels PRIVATE quarot_kernels)
  target_link_libraries(kernels_test PRIVATE emulated_kernels)
endif()
