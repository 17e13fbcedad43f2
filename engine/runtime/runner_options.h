#pragma once

#include <string>

namespace quarot {

class Rendezvous;

// The same for every rank of a replica, but that each host has its own `checkpoint` and `gpus`.
struct ReplicaOptions {
  std::string checkpoint;  // its folder
  int ranks = 1;           // 1 to the checkpoint's slices
  int wire_bits = 8;       // of the partial sums that ranks exchange: 4, 8, or 32 for fp32
  int kv_pages = 0;        // page numbers are below this
  int slots = 64;          // slot numbers are below this
  int max_step_tokens = 512;
  int sampled_vocab = 0;  // ids from here up are never sampled; 0 allows the model's whole table
  int gpus = 0;           // that the host's ranks take in turn; with none, they run on the CPU

  // If set, the weights are random ones of this scheme, and `checkpoint` needs only config.json.
  std::string synthetic_scheme;

  // If set, the model that draws kDrafted tokens. The ranks must be on one host.
  std::string draft_checkpoint;

  // If set, GPU ranks take `kv_pages` as an upper bound. They allocate as many pages as fit on the
  // tightest of them, and fail below this count.
  int min_kv_pages = 0;
};

struct RunnerOptions {
  ReplicaOptions replica;
  int rank = 0;
  int threads = 1;

  // With several ranks on one host: an empty memfd, the same file in each of them. The caller keeps
  // ownership.
  int shared_memory_fd = -1;

  int first_gpu = 0;                 // that of the replica's first rank on this host
  int nodes = 1;                     // the hosts, which each hold an equal run of the ranks
  Rendezvous* rendezvous = nullptr;  // with several hosts; used only while the runner is created
};

}  // namespace quarot
