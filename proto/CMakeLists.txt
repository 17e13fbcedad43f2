# quarot_proto_library(TARGET PROTO...): the PROTOs' messages, included as proto/NAME.pb.h.
set(directories IMPORT_DIRS ${PROJECT_SOURCE_DIR} PROTOC_OUT_DIR ${PROJECT_BINARY_DIR})
function(quarot_proto_library target)
  add_library(${target} STATIC ${ARGN})
  protobuf_generate(TARGET ${target} ${directories})
  target_include_directories(${target} SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
  target_link_libraries(${target} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
endfunction()

quarot_proto_library(quarot_proto worker.proto)
protobuf_generate(TARGET quarot_proto LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
                  PLUGIN protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${directories})

# The public service has messages only: both of its ends use gRPC's untyped calls.
quarot_proto_library(quarot_inference_proto inference.proto health.proto)
target_compile_options(quarot_inference_proto PRIVATE -O1)
