# CMake searches its own prefix. conda-forge's holds a c-ares and an OpenSSL for CMake itself, which
# must not be mixed with the system's gRPC.
cmake_path(SET cmake_prefix NORMALIZE ${CMAKE_ROOT}/../..)
if(EXISTS ${cmake_prefix}/conda-meta AND NOT EXISTS ${cmake_prefix}/lib/cmake/grpc)
  list(APPEND CMAKE_IGNORE_PREFIX_PATH ${cmake_prefix})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(Boost 1.81 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Gloo REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Protobuf REQUIRED)
find_package(gRPC REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Headers only: these two are opened when a download or GPTQ first needs them.
pkg_check_modules(curl REQUIRED libcurl)
pkg_check_modules(openblas REQUIRED openblas)
