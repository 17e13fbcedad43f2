# sm_86 and sm_89 run the code for sm_80. The driver compiles compute_100's PTX for later chips.
set(QUAROT_CUDA_ARCHITECTURES 80-real 90a-real 100 120-real
    CACHE STRING "The GPU architectures to compile for")

find_package(CUDAToolkit 13.0 REQUIRED GLOBAL)
find_path(nccl_include nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT nccl_include)
  message(FATAL_ERROR "nccl.h is missing: install libnccl-dev, or pass -DQUAROT_CUDA=OFF")
endif()
target_compile_definitions(quarot_kernels PUBLIC QUAROT_CUDA)
target_include_directories(quarot_kernels SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${nccl_include})

# quarot_cuda_sources(TARGET): how nvcc compiles TARGET. nvcc reads at most C++20. As on the CPU, a
# multiply and an add are fused only where the source says so.
function(quarot_cuda_sources target)
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20
                        CUDA_ARCHITECTURES "${QUAROT_CUDA_ARCHITECTURES}")
  target_compile_options(${target} PRIVATE --fmad=false --expt-relaxed-constexpr
                         $<$<BOOL:${QUAROT_WERROR}>:--Werror=all-warnings>)
  target_link_libraries(${target} PRIVATE quarot_kernels)
endfunction()

file(GLOB host_sources CONFIGURE_DEPENDS *.cc)
add_library(quarot_cuda_host OBJECT ${host_sources})
target_link_libraries(quarot_cuda_host PUBLIC quarot_kernels)

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
add_library(quarot_cuda_kernels OBJECT ${kernels})
quarot_cuda_sources(quarot_cuda_kernels)

add_library(quarot_cuda INTERFACE)
target_sources(quarot_cuda INTERFACE $<TARGET_OBJECTS:quarot_cuda_host>
               $<TARGET_OBJECTS:quarot_cuda_kernels>)
target_link_libraries(quarot_cuda INTERFACE quarot_kernels CUDA::cudart_static)

# The names under which GPTQ opens this toolkit's libraries.
math(EXPR solver_major "${CUDAToolkit_VERSION_MAJOR} - 1")
set(QUAROT_CUBLAS libcublas.so.${CUDAToolkit_VERSION_MAJOR} CACHE INTERNAL "")
set(QUAROT_CUSOLVER libcusolver.so.${solver_major} CACHE INTERNAL "")
