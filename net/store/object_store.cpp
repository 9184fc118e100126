#include "net/store/object_store.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "net/store/folder_store.hpp"

namespace troupe {

std::shared_ptr<object_store> open_object_store(const std::string& place) {
  if (place.starts_with('/'))
    return open_folder_store(place);
  throw input_error(in_quotes(place) + " is not an absolute path");
}

} // namespace troupe
