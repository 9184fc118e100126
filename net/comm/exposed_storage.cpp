#include "net/comm/exposed_storage.hpp"

#include <ATen/core/Tensor.h>
#include <c10/util/hash.h>

#include <cerrno>
#include <fcntl.h>
#include <functional>
#include <sys/mman.h>
#include <sys/resource.h>
#include <system_error>
#include <unistd.h>

namespace troupe {
namespace {

size_t whole_pages(size_t bytes) {
  static const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

// Unlike ftruncate, this never shortens what a faster member has extended.
std::shared_ptr<shared_mapping> claim(int memory, size_t start, size_t bytes) {
  // Under the first, the others' storages take up room that a checkpoint may need. Under the
  // second, there may be no room left to make this one private again.
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA})
    if (rlimit most{}; ::getrlimit(resource, &most) == 0 && most.rlim_cur != RLIM_INFINITY)
      throw std::system_error(std::make_error_code(std::errc::not_enough_memory));
  while (::fallocate(memory, 0, static_cast<off_t>(start), static_cast<off_t>(bytes)) != 0)
    if (errno != EINTR)
      throw_errno("cannot extend shared memory");
  auto mapping = std::make_shared<shared_mapping>(memory, bytes, start);
  ::madvise(mapping->base(), bytes, MADV_POPULATE_WRITE); // It only saves page faults.
  return mapping;
}

} // namespace

exposed_storage::exposed_storage(const at::Tensor& tensor, int memory, size_t start, int rank,
                                 int size)
    : rank_(rank), stride_(whole_pages(tensor.storage().nbytes())),
      end_(start + stride_ * static_cast<size_t>(size)), all_(memory, end_ - start, start),
      own_(claim(memory, start + stride_ * static_cast<size_t>(rank), stride_)) {
  tensor.storage().set_data_ptr_noswap(c10::InefficientStdFunctionContext::makeDataPtr(
      own_->base(), [kept = own_](void*) {}, at::kCPU));
}

exposed_storage::~exposed_storage() {
  own_->make_private();
}

bool exposed_storage::contains(byte_span bytes) const {
  return std::less_equal()(own_->base(), bytes.data()) &&
         std::less()(bytes.data(), own_->base() + stride_);
}

size_t exposed_storage::offset_of(byte_span bytes) const {
  return static_cast<size_t>(bytes.data() - own_->base());
}

uint64_t exposed_storage::signature(byte_span bytes) const {
  return c10::get_hash(end_, offset_of(bytes));
}

std::byte* exposed_storage::counterpart(byte_span bytes, int member) const {
  return member == rank_ ? bytes.data()
                         : all_.base() + stride_ * static_cast<size_t>(member) + offset_of(bytes);
}

} // namespace troupe
