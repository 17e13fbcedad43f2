find_package(Boost 1.81 REQUIRED COMPONENTS context)
find_package(CUDAToolkit REQUIRED)

# One library replaces the CUDA runtime and, through symlinks, the libraries that quarot opens.
add_library(cuda_emulator SHARED algebra.cc instructions.cc nccl.cc runtime.cc scheduler.cc
            streams.cc tensor_core.cc tma.cc)
# Calls within the library bypass the PLT.
target_link_options(cuda_emulator PRIVATE LINKER:-Bsymbolic-functions)
set_source_files_properties(tensor_core.cc PROPERTIES
                            COMPILE_OPTIONS "-O3;-ffp-contract=fast;-fno-trapping-math")
target_include_directories(cuda_emulator PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(cuda_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${nccl_include})
target_link_libraries(cuda_emulator PRIVATE Boost::context)
foreach(name libnccl.so.2 ${QUAROT_CUBLAS} ${QUAROT_CUSOLVER})
  file(CREATE_LINK libcuda_emulator.so ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()

# A misaligned vector, which a GPU would fault on, is a trap here too.
add_library(emulator_flags INTERFACE)
target_include_directories(emulator_flags BEFORE INTERFACE host_ptx)
target_compile_options(emulator_flags INTERFACE -O1 -ffp-contract=off -fno-strict-aliasing
                       -fno-math-errno -fsanitize=alignment -fsanitize-undefined-trap-on-error
                       -Wno-maybe-uninitialized)
target_link_libraries(emulator_flags INTERFACE cuda_emulator quarot_kernels)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(emulated_cuda_kernels OBJECT ${kernels})
target_link_libraries(emulated_cuda_kernels PRIVATE emulator_flags)

# In place of quarot_cuda. An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
add_library(quarot_cuda_emulated INTERFACE)
target_sources(quarot_cuda_emulated INTERFACE $<TARGET_OBJECTS:quarot_cuda_host>
               $<TARGET_OBJECTS:emulated_cuda_kernels>)
target_link_libraries(quarot_cuda_emulated INTERFACE cuda_emulator quarot_kernels)
target_link_options(quarot_cuda_emulated INTERFACE LINKER:--disable-new-dtags)

add_executable(emulator_test emulator_test.cc)
target_link_libraries(emulator_test PRIVATE emulator_flags GTest::gtest_main)
gtest_discover_tests(emulator_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
