# Laid over compose.yaml. The host needs the NVIDIA Container Toolkit.
services:
  quarot:
    image: quarot:0.3.0-cuda
    build:
      args:
        DEVICE: cuda
    # Compose replaces a command and cannot append to it, so this repeats compose.yaml's.
    command:
      - serve
      - ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
      - --host=0.0.0.0
      - --tensor-parallel-size=${TENSOR_PARALLEL_SIZE:-1}
      - --device=cuda
    shm_size: 2gb  # for NCCL
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
