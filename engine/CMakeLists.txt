quarot_library(base absl::status absl::statusor absl::strings absl::str_format absl::cleanup
               absl::flat_hash_map absl::flat_hash_set absl::time nlohmann_json::nlohmann_json
               spdlog::spdlog PkgConfig::xxhash Threads::Threads ${CMAKE_DL_LIBS})
quarot_library(model quarot_base OpenSSL::Crypto)
target_include_directories(quarot_base SYSTEM PUBLIC ${curl_INCLUDE_DIRS})
quarot_library(gguf quarot_model quarot_kernels)
set_source_files_properties(gguf/decode.cc gguf/encode.cc PROPERTIES COMPILE_OPTIONS -O3)
quarot_library(checkpoint quarot_model quarot_kernels)
quarot_library(comm quarot_base quarot_kernels gloo)
quarot_library(runtime quarot_checkpoint quarot_comm)
quarot_library(quantize quarot_runtime)
# At -O2, GCC vectorizes no loop of unknown length.
set_source_files_properties(quantize/calibration.cc quantize/cpu_matrix_ops.cc
                            quantize/transform.cc PROPERTIES COMPILE_OPTIONS -O3)
target_include_directories(quarot_quantize SYSTEM PRIVATE ${openblas_INCLUDE_DIRS})
target_compile_definitions(quarot_quantize PRIVATE QUAROT_CUBLAS="${QUAROT_CUBLAS}"
                           QUAROT_CUSOLVER="${QUAROT_CUSOLVER}")
quarot_library(eval quarot_quantize)
quarot_library(plan quarot_gguf quarot_runtime)
