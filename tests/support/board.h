#pragma once

#include <condition_variable>
#include <csignal>
#include <map>
#include <mutex>

#include "engine/comm/rendezvous.h"

namespace quarot {

// Where ranks that are threads meet, to talk over Gloo on loopback.
class Board final : public Rendezvous {
 public:
  Board() { std::signal(SIGPIPE, SIG_IGN); }

  std::string landmark() const override { return "127.0.0.1"; }

  void Set(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    notes_[key] = value;
    changed_.notify_all();
  }

  std::string Get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return notes_.contains(key); });
    return notes_[key];
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> notes_;
};

}  // namespace quarot
