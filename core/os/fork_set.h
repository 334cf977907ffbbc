#pragma once

#include <pthread.h>

#include <mutex>
#include <set>

namespace replayring {

// The process's items that need something done around a fork: Steps::Before, and then InParent or InChild. The
// child's set starts empty. Thread-safe.
template <typename Steps>
class ForkSet {
 public:
  static void Add(Steps::Item item) {
    const std::scoped_lock lock(Get().mutex_);
    Get().items_.insert(item);
  }

  // Allocates nothing, so a destructor may call it.
  static void Remove(Steps::Item item) {
    const std::scoped_lock lock(Get().mutex_);
    Get().items_.erase(item);
  }

 private:
  static ForkSet& Get() {
    static ForkSet* const kSet = [] {  // It is never destroyed, because other threads may still run at exit.
      auto* const set = new ForkSet;   // If this throws, the handlers have not been registered yet.
      pthread_atfork(Before, InParent, InChild);
      return set;
    }();
    return *kSet;
  }

  static void Before() {
    Get().mutex_.lock();
    for (const auto item : Get().items_) Steps::Before(item);
  }

  static void InParent() {
    for (const auto item : Get().items_) Steps::InParent(item);
    Get().mutex_.unlock();
  }

  static void InChild() {
    for (const auto item : Get().items_) Steps::InChild(item);
    Get().items_.clear();
    Get().mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<typename Steps::Item> items_;
};

}  // namespace replayring
