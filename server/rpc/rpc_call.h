#pragma once

// For rpc_server.cc alone, which so stays the only file here that compiles gRPC's server.

#include <grpcpp/alarm.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <atomic>
#include <chrono>
#include <deque>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "server/openai/errors.h"
#include "server/openai/http_server.h"
#include "server/openai/http_text.h"
#include "server/openai/outbox.h"
#include "server/rpc/translate.h"

namespace quarot {

struct RpcBackend {
  HttpHandler& handler;
  HttpServer& http;
  HttpLimits limits;
};

// One call, from its message to its status. Lives on the queue's thread, which runs each Tag.
class RpcCall {
 public:
  using Tag = std::function<void(bool ok)>;

  RpcCall(const RpcMethod& method, const RpcBackend& backend, grpc::CompletionQueue& queue)
      : method_(method), backend_(backend), queue_(queue) {
    context.AsyncNotifyWhenDone(&done_);
  }

  // Cancels a call whose client has stopped reading.
  void DropIfStuck(std::chrono::steady_clock::time_point now) {
    if (!writing_) return;
    const absl::Duration waited = absl::FromChrono(now - write_began_);
    if (waited > backend_.limits.client_timeout ||
        (waited > kSlowWrite && outbox_->Overflowing())) {
      context.TryCancel();
    }
  }

  grpc::ServerContext context;
  grpc::ByteBuffer request;
  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer{&context};
  Tag started = [this](bool ok) { ok ? Begin() : on_over(); };
  std::function<void()> on_start;
  std::function<void()> on_over;  // no tag is outstanding

 private:
  static constexpr absl::Duration kSlowWrite = absl::Milliseconds(100);

  // A client refuses metadata over 8 KiB, where a byte of the message may take three.
  static constexpr size_t kMaxMessageBytes = 2000;
  static constexpr size_t kMaxDetailBytes = 200;

  std::string Metadata(const char* name) const {
    const auto found = context.client_metadata().find(name);
    if (found == context.client_metadata().end()) return "";
    return {found->second.data(), found->second.size()};
  }

  void Begin() {
    on_start();
    outbox_ = std::make_shared<Outbox>(
        [this] {
          if (!waking_.exchange(true))
            alarm_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), &woken_);
        },
        backend_.limits.max_unread_bytes);
    if (client_done_) return Pump();

    // The key is checked before the message is parsed.
    HttpRequest probe{.method = "GET", .path = "/v1/models"};
    probe.authorization = Metadata("authorization");
    probe.id = RequestId(Metadata("x-request-id"));
    context.AddInitialMetadata("x-request-id", probe.id);
    if (auto refusal = backend_.handler.Screen(probe)) return outbox_->Send(*std::move(refusal));
    grpc::Slice bytes;
    request.DumpToSingleSlice(&bytes);
    request.Clear();
    const bool taken = backend_.http.Offload(
        bytes.size(), [&method = method_, &handler = backend_.handler, outbox = outbox_,
                       message = std::string(bytes.begin(), bytes.end()), probe] {
          absl::StatusOr<HttpRequest> translated = method.to_request(message);
          if (!translated.ok()) return outbox->Send(ErrorResponse(translated.status()));
          translated->authorization = probe.authorization;
          translated->id = probe.id;
          if (auto refusal = handler.Screen(*translated)) return outbox->Send(*std::move(refusal));
          handler.Handle(*std::move(translated), outbox);
        });
    if (!taken) outbox_->Send(ErrorResponse(503, kTooManyLargeRequests));
  }

  // Starts the next write, if there is one. The outbox is left to fill while the client is behind.
  void Pump() {
    if (!outbox_) return;
    if (client_done_) {
      outbox_->Close();
      if (!writing_ && !waking_) on_over();
      return;
    }
    if (writing_ || finished_) return;
    if (messages_.empty() && !end_) Translate(outbox_->Take());
    if (!messages_.empty()) {
      const grpc::Slice bytes(messages_.front());
      messages_.pop_front();
      writer.Write(grpc::ByteBuffer(&bytes, 1), &written_);
    } else if (end_) {
      finished_ = true;
      writer.Finish({static_cast<grpc::StatusCode>(end_->code()),
                     std::string(end_->message().substr(0, kMaxMessageBytes))},
                    &written_);
    } else {
      return;
    }
    writing_ = true;
    write_began_ = std::chrono::steady_clock::now();
  }

  void Translate(const Outbox::Batch& batch) {
    if (batch.head) {
      for (const auto& [name, value] : batch.head->headers) {
        const std::string key = absl::AsciiStrToLower(name);
        if (key == "retry-after") context.AddTrailingMetadata(key, value);
        if (key.starts_with("x-ratelimit-")) context.AddInitialMetadata(key, value);
      }
      if (batch.head->status != 200) return Fail(ToRpcError(batch.head->status, batch.bytes));
    }
    if (batch.complete) end_ = absl::OkStatus();
    if (batch.complete && !batch.streamed) return Queue(batch.bytes);
    for (const absl::string_view line : absl::StrSplit(batch.bytes, '\n')) {  // of whole events
      constexpr std::string_view kData = "data: ";
      const std::string_view text(line.data(), line.size());
      if (text.starts_with(kData) && text != "data: [DONE]") Queue(text.substr(kData.size()));
    }
  }

  void Queue(std::string_view json) {
    absl::StatusOr<std::string> message = method_.to_message(json);
    if (message.ok()) {
      messages_.push_back(*std::move(message));
    } else {
      end_ = message.status();
    }
  }

  void Fail(const RpcError& error) {
    const auto add = [this](const char* key, const std::string& value) {
      if (value.empty()) return;
      context.AddTrailingMetadata(key, absl::CHexEscape(value.substr(0, kMaxDetailBytes)));
    };
    add("error-code", error.code);
    add("error-param", error.param);
    end_ = error.status;
  }

  const RpcMethod& method_;
  const RpcBackend& backend_;
  grpc::CompletionQueue& queue_;
  std::shared_ptr<Outbox> outbox_;
  std::deque<std::string> messages_;
  std::optional<absl::Status> end_;
  std::chrono::steady_clock::time_point write_began_;
  grpc::Alarm alarm_;
  std::atomic<bool> waking_ = false;  // the alarm is set, by any thread
  bool writing_ = false;
  bool finished_ = false;
  bool client_done_ = false;
  Tag woken_ = [this](bool) {
    waking_ = false;
    Pump();
  };
  Tag written_ = [this](bool ok) {
    writing_ = false;
    finished_ = finished_ || !ok;
    Pump();
  };
  Tag done_ = [this](bool) {
    client_done_ = true;
    Pump();
  };
};

}  // namespace quarot
