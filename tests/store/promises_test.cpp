// What every store promises.

#include "tests/store/stores.hpp"

#include <algorithm>

// A test of both stores. Its body has `store`.
#define STORE_TEST(name)                                                                           \
  static void check_##name(troupe::object_store& store);                                           \
  BOOST_AUTO_TEST_SUITE(folder)                                                                    \
  BOOST_FIXTURE_TEST_CASE(name, folder_fixture) {                                                  \
    check_##name(*open());                                                                         \
  }                                                                                                \
  BOOST_AUTO_TEST_SUITE_END()                                                                      \
  BOOST_AUTO_TEST_SUITE(s3)                                                                        \
  BOOST_FIXTURE_TEST_CASE(name, s3_fixture) {                                                      \
    check_##name(*open());                                                                         \
  }                                                                                                \
  BOOST_AUTO_TEST_SUITE_END()                                                                      \
  static void check_##name(troupe::object_store& store)

namespace troupe::testing {

STORE_TEST(objects_of_any_size_come_back_as_they_were_last_put) {
  for (const size_t size : {size_t{1}, size_t{16} << 20, size_t{0}, size_t{5'000'001}}) {
    const auto bytes = random_bytes(size);
    store.put("step/piece", bytes);
    BOOST_TEST((store.get("step/piece") == bytes), size << " bytes");
  }
  BOOST_TEST(store.list("") == keys{"step/piece"});
}

STORE_TEST(what_is_not_there_is_no_error) {
  BOOST_TEST(!store.get("a/b"));
  BOOST_TEST(store.list("").empty());
  store.remove({});
  store.remove({"a/b"});
  store.put("a/b", "x");
  BOOST_TEST(!store.get("a"));
  BOOST_TEST(!store.get("a/b/c"));
  BOOST_TEST(store.list("a/b/").empty());
  store.remove({"a", "a/c"});
  BOOST_TEST(store.list("") == keys{"a/b"});
}

STORE_TEST(a_listing_has_the_keys_with_its_prefix_in_order) {
  const keys all{"manifest", "step-1.json", "step-1/a", "step-1/deep/b", "step-10/a", "step-2/a"};
  std::for_each(all.rbegin(), all.rend(), [&](const auto& key) { store.put(key, key); });
  BOOST_TEST(store.list("") == all);
  BOOST_TEST(store.list("step-1") == keys(all.begin() + 1, all.end() - 1));
  BOOST_TEST(store.list("step-1/") == (keys{"step-1/a", "step-1/deep/b"}));
  BOOST_TEST(store.list("step-1/d") == keys{"step-1/deep/b"});
  BOOST_TEST(store.list("manifest") == keys{"manifest"});
  BOOST_TEST(store.list("tep").empty());
}

STORE_TEST(more_keys_than_a_page_are_listed_and_removed) {
  keys all;
  for (int number = 10; number < 40; ++number)
    store.put(all.emplace_back("a&b +/" + std::to_string(number)), "x");
  BOOST_TEST(store.list("a&b +/") == all);
  store.remove(keys(all.begin() + 1, all.end()));
  BOOST_TEST(store.list("") == keys{all.front()});
}

STORE_TEST(keys_may_hold_spaces_signs_and_any_language) {
  const keys all{" two  spaces ", "%41+?#=;:@,", ".hidden", "<a>&amp;\"'", "z~*()![]", "é/模型 🙂"};
  for (const auto& key : all) {
    store.put(key, key);
    BOOST_TEST((store.get(key) == key), key);
    BOOST_TEST(store.list(key) == keys{key});
  }
  BOOST_TEST(store.list("") == all);
  store.remove(all);
  BOOST_TEST(store.list("").empty());
}

STORE_TEST(a_key_cannot_leave_its_place) {
  for (const std::string key : {"", "/a", "../a", "a/../b", "a//b", "a/", "./a", "a\nb"}) {
    BOOST_CHECK_THROW(store.put(key, "x"), input_error);
    BOOST_CHECK_THROW(store.get(key), input_error);
    BOOST_CHECK_THROW(store.remove({key}), input_error);
  }
  BOOST_CHECK_THROW(store.list("../"), input_error);
}

STORE_TEST(a_stopped_call_changes_nothing) {
  store.put("a", "old");
  std::stop_source source;
  source.request_stop();
  BOOST_CHECK_THROW(store.put("a", "new", source.get_token()), interrupted);
  BOOST_CHECK_THROW(store.get("a", source.get_token()), interrupted);
  BOOST_CHECK_THROW(store.list("", source.get_token()), interrupted);
  BOOST_CHECK_THROW(store.remove({"a"}, source.get_token()), interrupted);
  BOOST_TEST((store.get("a") == "old"));
}

STORE_TEST(threads_that_write_one_key_read_only_whole_objects) {
  constexpr size_t size = 300'000;
  std::vector<std::future<bool>> threads;
  for (const char letter : {'a', 'b', 'c', 'd'})
    threads.push_back(std::async(std::launch::async, [&store, letter] {
      bool whole = true;
      for (int round = 0; round < 5; ++round) {
        store.put("shared", std::string(size, letter));
        const auto bytes = store.get("shared").value();
        whole = whole && bytes == std::string(size, bytes.at(0));
      }
      return whole;
    }));
  for (auto& thread : threads)
    BOOST_TEST(thread.get());
  BOOST_TEST(store.list("") == keys{"shared"});
}

} // namespace troupe::testing
