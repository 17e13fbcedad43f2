quarot_library(text quarot_base PkgConfig::pcre2 PkgConfig::utf8proc protobuf::libprotobuf)
protobuf_generate(TARGET quarot_text PROTOS text/sentencepiece.proto)
target_include_directories(quarot_text SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
quarot_library(scheduler quarot_base)
quarot_library(worker quarot_runtime quarot_proto)
quarot_library(coordinator quarot_scheduler quarot_text)
quarot_library(openai quarot_coordinator Boost::headers)
quarot_embed(quarot_openai openai/chat_page.html kChatPage)
quarot_library(rpc quarot_openai quarot_inference_proto gRPC::grpc++_reflection)
quarot_library(loadtest quarot_text quarot_inference_proto Boost::headers OpenSSL::SSL yaml-cpp)
target_compile_options(quarot_loadtest PRIVATE -O1)
set_source_files_properties(loadtest/openai_client.cc PROPERTIES COMPILE_OPTIONS -O2)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_library(quarot_cli OBJECT ${cli_sources})
target_compile_definitions(quarot_cli PRIVATE QUAROT_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and CLI11 is slow to optimize.
target_compile_options(quarot_cli PRIVATE -O0)
target_link_libraries(quarot_cli PUBLIC quarot_openai quarot_worker quarot_quantize quarot_eval
                      quarot_loadtest quarot_rpc CLI11::CLI11)

add_executable(quarot)
set_target_properties(quarot PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(quarot PRIVATE quarot_cli quarot_cuda)
