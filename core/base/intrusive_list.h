#pragma once

#include <utility>

namespace replayring {

// A list whose items carry their own links, so that adding one cannot fail. An item derives from Link, is in one list
// at most, and leaves it before it is destroyed. Not thread-safe.
template <typename Item>
class IntrusiveList {
 public:
  struct Link {
    Item* earlier = nullptr;
    Item* later = nullptr;
  };

  bool empty() const { return first_ == nullptr; }
  Item* first() const { return first_; }

  void PushBack(Item& item) { InsertBefore(nullptr, item); }

  // Null stands for the end.
  void InsertBefore(Item* later, Item& item) {
    item.later = later;
    item.earlier = std::exchange(later != nullptr ? later->earlier : last_, &item);
    (item.earlier != nullptr ? item.earlier->later : first_) = &item;
  }

  void Remove(Item& item) {
    (item.earlier != nullptr ? item.earlier->later : first_) = item.later;
    (item.later != nullptr ? item.later->earlier : last_) = item.earlier;
  }

  template <typename Test>
  bool Any(Test test) const {
    for (Item* item = first_; item != nullptr; item = item->later) {
      if (test(*item)) return true;
    }
    return false;
  }

 private:
  Item* first_ = nullptr;
  Item* last_ = nullptr;
};

}  // namespace replayring
