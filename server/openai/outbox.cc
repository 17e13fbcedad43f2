#include "server/openai/outbox.h"

#include <utility>

namespace quarot {

Outbox::Outbox(std::function<void()> wake, size_t max_backlog)
    : max_backlog_(max_backlog), wake_(std::move(wake)) {}

void Outbox::Send(HttpResponse response) { Add(std::move(response), {}, /*complete=*/true); }
void Outbox::Start(HttpResponse response) { Add(std::move(response), {}, /*complete=*/false); }
void Outbox::Write(std::string_view piece) { Add(std::nullopt, piece, /*complete=*/false); }
void Outbox::End(std::string_view last_piece) { Add(std::nullopt, last_piece, /*complete=*/true); }

void Outbox::Add(std::optional<HttpResponse> head, std::string_view bytes, bool complete) {
  const std::lock_guard lock(mutex_);
  if (closed_ || complete_) return;
  const bool was_empty = batch_.empty();
  const bool had_room = batch_.bytes.size() <= max_backlog_;
  if (head) {
    streamed_ = !complete;
    batch_.bytes = std::exchange(head->body, {});
    batch_.head = std::move(head);
  }
  batch_.bytes += bytes;
  batch_.streamed = streamed_;
  batch_.complete = complete_ = complete;
  if (was_empty || (had_room && batch_.bytes.size() > max_backlog_)) wake_();
}

void Outbox::OnHangUp(std::function<void()> callback) {
  {
    const std::lock_guard lock(mutex_);
    if (complete_) return;
    if (!closed_) {
      on_hang_up_ = std::move(callback);
      return;
    }
  }
  callback();
}

Outbox::Batch Outbox::Take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(batch_, {});
}

bool Outbox::Overflowing() {
  const std::lock_guard lock(mutex_);
  return batch_.bytes.size() > max_backlog_;
}

void Outbox::Close() {
  std::function<void()> on_hang_up;  // what it owns is released after the lock
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    batch_ = {};
    wake_ = nullptr;
    on_hang_up = std::exchange(on_hang_up_, nullptr);
    if (complete_) return;
  }
  if (on_hang_up) on_hang_up();
}

}  // namespace quarot
