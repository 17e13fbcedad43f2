# Checks the C++ compiler, locates its runtime libraries, and enables CUDA if there is an nvcc.
if(QUAROT_FUZZ)
  set(required_id Clang)
  set(required_version 22)
else()
  set(required_id GNU)
  set(required_version 16)
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL required_id
   OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS required_version)
  message(FATAL_ERROR "This build needs the ${required_id} C++ compiler ${required_version} or "
          "later, but ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} "
          "${CMAKE_CXX_COMPILER_VERSION}. Set CXX, and delete ${PROJECT_BINARY_DIR}.")
endif()

# quarot_find_runtime_library(VARIABLE SONAME): the path of the library that the compiler links.
function(quarot_find_runtime_library variable soname)
  find_file(library_path ${soname} PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES}
            NO_DEFAULT_PATH NO_CACHE REQUIRED)
  file(REAL_PATH ${library_path} ${variable})
  return(PROPAGATE ${variable})
endfunction()

# A compiler that is not the system's has a newer runtime than the system, so its libraries are
# copied to runtime_directory, which the package ships. Static linking would put two libstdc++ in
# one process, because gRPC and the other shared libraries load one too.
set(runtime_directory ${PROJECT_BINARY_DIR}/runtime)
quarot_find_runtime_library(libc_path libc.so.6)
cmake_path(GET libc_path PARENT_PATH system_library_directory)
foreach(soname libstdc++.so.6 libgcc_s.so.1)
  quarot_find_runtime_library(source_path ${soname})
  cmake_path(IS_PREFIX system_library_directory ${source_path} is_system_library)
  if(NOT is_system_library)
    file(MAKE_DIRECTORY ${runtime_directory})
    execute_process(COMMAND ${CMAKE_STRIP} -o ${runtime_directory}/${soname} ${source_path}
                    COMMAND_ERROR_IS_FATAL ANY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source_path})
    list(APPEND runtime_libraries ${runtime_directory}/${soname})
    set(CMAKE_BUILD_RPATH ${runtime_directory})
  endif()
endforeach()

# Unlike check_language(CUDA), this reports an nvcc that does not work, instead of omitting CUDA.
find_program(nvcc_path nvcc NO_CACHE)
if(QUAROT_CUDA AND (nvcc_path OR CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX}))
  # nvcc 13.0 rejects GCC 16 as its host compiler. CUDAHOSTCXX overrides this search.
  find_program(host_compiler_path NAMES g++-15 g++-14 g++-13 g++-12 g++-11 NO_CACHE)
  if(host_compiler_path AND NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{NVCC_CCBIN})
    set(CMAKE_CUDA_HOST_COMPILER ${host_compiler_path})
  endif()
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
  # These would put the host compiler's older libstdc++ first in the linker's search path.
  set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
endif()
