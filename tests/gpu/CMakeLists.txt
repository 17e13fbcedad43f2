# The same tests and programs, once for a GPU and once for the emulator. CTest runs only the
# emulator's; check.py runs the others.
add_library(gpu_tests OBJECT model_test.cc quantize_test.cc)
target_compile_options(gpu_tests PRIVATE -O1)
target_link_libraries(gpu_tests PUBLIC quarot_quantize GTest::gtest_main)

add_executable(gpu_test hardware.cc)
target_link_libraries(gpu_test PRIVATE device_tests gpu_tests quarot_cuda)

add_executable(emulated_gpu_test emulated.cc)
target_compile_options(emulated_gpu_test PRIVATE -O1)
target_link_libraries(emulated_gpu_test PRIVATE device_tests gpu_tests quarot_cuda_emulated)
gtest_discover_tests(emulated_gpu_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 300)

add_executable(emulated_hosts_test all_reduce_test.cc gpu_query_test.cc nccl_test.cc)
target_compile_options(emulated_hosts_test PRIVATE -O1)
target_link_libraries(emulated_hosts_test PRIVATE quarot_quantize quarot_cuda_emulated
                      GTest::gmock_main)
target_precompile_headers(emulated_hosts_test REUSE_FROM test_headers)
gtest_discover_tests(emulated_hosts_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

add_executable(emulated_quarot)
target_link_libraries(emulated_quarot PRIVATE quarot_cli quarot_cuda_emulated)

add_executable(kernel_bench kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE quarot_runtime quarot_cuda)
add_executable(emulated_kernel_bench kernel_bench.cc)
target_link_libraries(emulated_kernel_bench PRIVATE quarot_runtime quarot_cuda_emulated)

# A source has one language in each directory, so the emulator compiles a copy.
configure_file(ptx_probe.cu emulated_ptx_probe.cc COPYONLY)
add_executable(emulated_ptx_probe ${CMAKE_CURRENT_BINARY_DIR}/emulated_ptx_probe.cc)
target_link_libraries(emulated_ptx_probe PRIVATE emulator_flags quarot_cuda_emulated)

add_executable(ptx_probe ptx_probe.cu)
quarot_cuda_sources(ptx_probe)
set_target_properties(ptx_probe PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(ptx_probe PRIVATE quarot_cuda)
