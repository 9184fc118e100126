#include "actors/worker/file_transfer.hpp"

#include <algorithm>

namespace troupe {

std::optional<file_chunk> file_transfer::add(file_kind kind, int64_t step,
                                             std::shared_ptr<const file_bytes> bytes) {
  if (uploads_.empty()) {
    uploads_.push_back({kind, step, std::move(bytes)});
    return restart();
  }
  uploads_.erase(std::remove_if(uploads_.begin() + 1, uploads_.end(),
                                [&](const parcel& waiting) { return waiting.kind == kind; }),
                 uploads_.end());
  uploads_.push_back({kind, step, std::move(bytes)});
  return {};
}

std::optional<file_chunk> file_transfer::on(const chunk_taken& receipt) {
  if (receipt.transfer != transfer_ || uploads_.empty())
    return {};
  stalled_ = !receipt.stored && uploads_.front().kind == file_kind::model;
  if (stalled_)
    return {};
  offset_ += chunk_bytes;
  if (receipt.stored && offset_ < uploads_.front().bytes->size())
    return current_chunk();
  uploads_.pop_front();
  return restart();
}

std::optional<file_chunk> file_transfer::restart() {
  stalled_ = false;
  if (uploads_.empty())
    return {};
  ++transfer_;
  offset_ = 0;
  return current_chunk();
}

std::optional<file_chunk> file_transfer::drop_model() {
  const auto is_model = [](const parcel& each) { return each.kind == file_kind::model; };
  const bool in_flight = !uploads_.empty() && is_model(uploads_.front());
  std::erase_if(uploads_, is_model);
  return in_flight ? restart() : std::nullopt;
}

void file_transfer::clear() {
  uploads_.clear();
  download_.reset();
  stalled_ = false;
}

chunk_wanted file_transfer::fetch() {
  download_.emplace();
  return {worker_, ++transfer_, 0};
}

file_transfer::arrival file_transfer::on(const file_chunk& chunk) {
  if (!download_ || chunk.transfer != transfer_)
    return {};
  download_->reserve(chunk.total);
  *download_ += chunk.bytes;
  if (download_->size() < chunk.total)
    return {.next = chunk_wanted{worker_, transfer_, download_->size()}};
  return {.whole = std::exchange(download_, std::nullopt)};
}

file_chunk file_transfer::current_chunk() const {
  const auto& file = uploads_.front();
  return {.worker = worker_,
          .transfer = transfer_,
          .kind = file.kind,
          .step = file.step,
          .offset = offset_,
          .total = file.bytes->size(),
          .bytes = std::string(std::string_view(*file.bytes).substr(offset_, chunk_bytes))};
}

} // namespace troupe
