// The extension `troupe._core`. It knows tensors only as addresses; python/troupe/_core.pyi
// describes each call.
#include "actors/python/python_compute.hpp"
#include "base/errors.hpp"
#include "config/difference.hpp"
#include "model/exchange/gradient_exchange.hpp"
#include "net/comm/cuda_loader.hpp"

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <malloc.h>

namespace troupe {
namespace {

namespace nb = nanobind;
using without_gil = nb::call_guard<nb::gil_scoped_release>;

/// A tensor's name, type, shape and size in bytes.
using entry_tuple = std::tuple<std::string, std::string, std::vector<int64_t>, size_t>;

/// Its address and size in bytes, and whether it is on the GPU.
using memory_tuple = std::tuple<uintptr_t, size_t, bool>;

nb::bytes bytes_of(std::string_view text) {
  return nb::bytes(text.data(), text.size());
}

std::string text_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

std::vector<safetensors_entry> entries_of(const std::vector<entry_tuple>& tuples) {
  std::vector<safetensors_entry> entries;
  entries.reserve(tuples.size());
  for (const auto& [name, type, shape, bytes] : tuples)
    entries.push_back({name, type, shape, bytes});
  return entries;
}

/// Its index, the number of shares, and its slices if it does not take all.
using share_tuple = std::tuple<int, int, std::optional<slice_list>>;

share_tuple tuple_of(const state_share& share) {
  return {share.index, share.count, share.sliced ? std::optional(share.slices) : std::nullopt};
}

/// Never destroyed, since its actor runs until the process is killed.
python_compute* the_worker = nullptr;
void* torch_stream = nullptr;

buffer buffer_at(const memory_tuple& memory, data_type type = data_type::opaque) {
  const auto [address, bytes, on_gpu] = memory;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has addresses as numbers.
  return {reinterpret_cast<std::byte*>(address), bytes / size_of(type), type, on_gpu ? 0 : -1,
          !on_gpu                   ? nullptr
          : torch_stream != nullptr ? torch_stream
                                    : current_stream(0)};
}

std::string_view view_of(const memory_tuple& memory) {
  const auto bytes = buffer_at(memory).as<char>();
  return {bytes.data(), bytes.size()};
}

/// Flat rows of gradients, which Python fills.
struct python_gradients {
  using row = std::tuple<memory_tuple, data_type, std::vector<int64_t>>;

  python_gradients(std::vector<row> given, int64_t bucket_bytes)
      : rows(std::move(given)), exchange(bucket_bytes, [this](const gradient_bucket& bucket) {
          const auto& [memory, type, starts] = rows[bucket.group];
          return buffer_at(memory, type).slice(bucket.begin, bucket.end - bucket.begin);
        }) {}

  void begin(communicator& holders) {
    std::vector<gradient_group> groups;
    for (const auto& [memory, type, starts] : rows) {
      const auto width = static_cast<int64_t>(size_of(type));
      groups.push_back({static_cast<int64_t>(std::get<1>(memory)) / width, width, starts});
    }
    exchange.begin(holders, nullptr, std::move(groups));
  }

  std::vector<row> rows;
  gradient_exchange exchange;
};

nb::dict terms_of(const trainer_options& options, const python_program& program) {
  nb::dict sources;
  for (const auto& [path, text] : program.sources)
    sources[bytes_of(path)] = bytes_of(text);
  nb::list arguments;
  for (const auto& word : program.arguments)
    arguments.append(bytes_of(word));
  const auto& job = options.job;
  nb::dict terms;
  terms["script"] = bytes_of(program.script);
  terms["arguments"] = arguments;
  terms["sources"] = sources;
  terms["device"] = options.device;
  terms["first_size"] = options.full_size;
  terms["seed"] = job.seed;
  terms["shards"] = job.exact ? job.shards : 0;
  terms["shard_optimizer"] = job.shard_optimizer;
  terms["max_skipped"] = job.max_skipped;
  terms["log_every"] = job.log_every;
  terms["checkpoint_every"] = job.checkpoint_every;
  terms["patience"] = std::chrono::duration<double>(job.step_timeout).count() / 2;
  return terms;
}

void bind_files(nb::module_& module) {
  nb::class_<part_writer>(module, "FileWriter")
      .def("__init__",
           [](part_writer* self, const std::vector<entry_tuple>& entries, const text_map& metadata,
              size_t common, int index, int count) {
             new (self) part_writer(entries_of(entries), metadata, common, index, count);
           })
      .def("even_spans",
           [](const part_writer& self, const std::vector<bool>& sliced) {
             std::vector<std::tuple<size_t, size_t, size_t>> spans;
             for (const auto& [entry, begin, bytes] : self.even_spans(sliced))
               spans.emplace_back(entry, begin, bytes);
             return spans;
           })
      .def("reserve", &part_writer::reserve)
      .def(
          "append",
          [](part_writer& self, size_t entry, size_t begin, const memory_tuple& memory) {
            self.append(entry, begin, view_of(memory));
          },
          without_gil())
      .def("to_bytes", [](part_writer& self) { return bytes_of(self.finish().bytes); });
  nb::class_<file_source>(module, "FileSource")
      .def("__init__", [](file_source* self,
                          const memory_tuple& memory) { new (self) file_source(view_of(memory)); })
      .def(
          "index",
          [](const file_source& self) {
            const auto index = self.index("the saved state");
            std::vector<std::pair<entry_tuple, size_t>> entries;
            entries.reserve(index.entries.size());
            for (const auto& [name, each] : index.entries)
              entries.push_back({{name, each.type, each.shape, each.bytes}, each.offset});
            return std::pair(index.metadata, entries);
          },
          without_gil())
      .def(
          "read",
          [](const file_source& self, const std::vector<std::pair<size_t, memory_tuple>>& wanted) {
            std::vector<landing> landings;
            for (const auto& [offset, memory] : wanted) {
              const auto to = buffer_at(memory).as<char>();
              landings.push_back({{offset, to.size()}, [to](size_t done, std::string_view bytes) {
                                    std::ranges::copy(bytes, to.subspan(done).begin());
                                  }});
            }
            self.read(std::move(landings));
          },
          without_gil());
  module.def(
      "digest",
      [](const memory_tuple& memory) { return std::hash<std::string_view>()(view_of(memory)); },
      without_gil());
  module.def("describe_difference", [](const std::string& saved, const std::string& own) {
    return describe_difference(saved, "there", own, "here");
  });
}

void bind_life(nb::class_<python_compute>& worker) {
  using state_tuple = std::tuple<text_map, std::vector<entry_tuple>, std::vector<memory_tuple>,
                                 size_t, std::vector<uint64_t>>;
  using holding_tuple = std::pair<bool, std::optional<slice_list>>;
  worker
      .def("await_job",
           [](python_compute& self) {
             const auto [options, program] = [&] {
               const nb::gil_scoped_release others_run;
               return self.await_job();
             }();
             return terms_of(options, program);
           })
      .def("load_gpu_module",
           [](python_compute&, const nb::bytes& file) { load_cuda(text_of(file)); })
      .def("set_hooks",
           [](python_compute& self, decltype(python_hooks::closing) closing,
              const std::function<void(file_source, share_tuple)>& load,
              const std::function<bool(share_tuple)>& save,
              const std::function<holding_tuple()>& held,
              const std::function<bool()>& settle_slices) {
             self.set_hooks(
                 {std::move(closing),
                  [=](const auto& file, const auto& share) { load(file, tuple_of(share)); },
                  [=](const auto& share) { return save(tuple_of(share)); },
                  [=] {
                    const auto [shares, slices] = held();
                    return holding{shares, slices.has_value(), slices.value_or(slice_list())};
                  },
                  [=] {
                    if (!settle_slices())
                      throw interrupted();
                  }});
           })
      .def("await_briefing",
           [](python_compute& self, const std::string& identity) {
             return bytes_of([&] {
               const nb::gil_scoped_release others_run;
               return self.await_briefing(identity);
             }());
           })
      .def("regroup", &python_compute::regroup, without_gil())
      .def(
          "join",
          [](python_compute& self, join_point at,
             const std::function<memory_tuple(entry_tuple)>& place,
             const std::function<uint64_t(entry_tuple)>& digest) {
            const auto as_tuple = [](const safetensors_entry& each) {
              return entry_tuple{each.name, each.type, each.shape, each.bytes};
            };
            return self.join(at,
                             {.place = [&](auto& each) { return buffer_at(place(as_tuple(each))); },
                              .digest = [&](auto& each) { return digest(as_tuple(each)); }});
          },
          without_gil())
      .def(
          "pass_point",
          [](python_compute& self, join_point at, int64_t place,
             const std::function<state_tuple()>& capture) {
            self.pass(at, place, [&] {
              auto [metadata, entries, memories, common, digests] = capture();
              named_state state{std::move(metadata), entries_of(entries), {}, common, digests};
              for (const auto& each : memories)
                state.buffers.push_back(buffer_at(each));
              return state;
            });
          },
          without_gil())
      .def("hold", &python_compute::hold)
      .def("note_slices", &python_compute::note_slices)
      .def("finish", &python_compute::finish)
      .def("make_way", &python_compute::make_way)
      .def("fail", &python_compute::fail, without_gil())
      .def("take_lead", &python_compute::take_lead)
      .def("mark_started",
           [](python_compute& self) {
             ::malloc_trim(0); // What reading the data has left behind.
             self.mark_started();
           })
      .def_prop_ro("id", [](python_compute& self) { return self.identity().worker; })
      .def_prop_ro("rank", &python_compute::rank)
      .def_prop_ro("size", &python_compute::size)
      .def_prop_ro("speaker", &python_compute::speaker)
      .def_prop_ro("leader", &python_compute::leader)
      .def_prop_ro("threads", &python_compute::threads)
      .def_prop_ro("epoch", &python_compute::epoch)
      .def_prop_ro("has_business", &python_compute::has_business)
      .def_prop_ro("fenced", &python_compute::is_fenced)
      .def_prop_ro("wants_checkpoint", &python_compute::wants_checkpoint)
      .def_prop_ro("is_saving", &python_compute::is_saving)
      .def_prop_ro("newcomers", [](python_compute& self) {
        const auto [first_asking, count] = self.waiting_newcomers();
        return std::pair(first_asking, count);
      });
}

void bind_news(nb::class_<python_compute>& worker) {
  worker
      .def("note_step",
           [](python_compute& self, int64_t step, double loss, int64_t samples, bool skipped,
              int64_t skipped_so_far, int workers, std::optional<int64_t> total) {
             self.note_step({step, loss, samples, skipped, skipped_so_far, workers},
                            total.value_or(endless_steps));
           })
      .def("note_activity", [](python_compute&, activity doing) { step_meter::enter(doing); })
      .def("note_inner_loop",
           [](python_compute& self, bool inside) { self.journal().note_evaluation(!inside); })
      .def("export_checkpoint",
           [](python_compute& self, int64_t step, part_writer& file) {
             self.export_file(file_kind::checkpoint, step, file.finish());
           })
      .def("export_model",
           [](python_compute& self, int64_t step, part_writer& file) {
             self.export_file(file_kind::model, step, file.finish());
           })
      .def("export_failed", &python_compute::export_failed)
      .def("notice",
           [](python_compute& self, const std::string& text) { self.tell().warned(text); })
      .def("brief", [](python_compute& self,
                       const nb::bytes& bytes) { self.tell().news(briefing{text_of(bytes)}); })
      .def("show_traceback",
           [](python_compute& self, const nb::bytes& text) {
             self.tell().news(python_traceback{self.identity().worker, text_of(text)});
           })
      .def("log",
           [](python_compute& self, int64_t step, const std::map<std::string, double>& given) {
             scalars_logged message{step};
             for (const auto& [name, value] : given)
               message.values.push_back({name, real::of(value)});
             self.tell().news(message);
           });
}

void bind_exchanges(nb::module_& module, nb::class_<python_compute>& worker) {
  nb::class_<python_gradients>(module, "Gradients")
      .def(nb::init<std::vector<python_gradients::row>, int64_t>())
      .def("begin",
           [](python_gradients& self) {
             the_worker->with_holders([&](communicator& holders) { self.begin(holders); });
             return self.exchange.overlaps();
           })
      .def("begin_pass", [](python_gradients& self, bool last) { self.exchange.begin_pass(last); })
      .def("arrive", [](python_gradients& self, size_t slot) { self.exchange.arrive(slot); })
      .def("start_rest", [](python_gradients& self) { self.exchange.start_rest(); }, without_gil());
  worker
      .def(
          "use_stream",
          // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has a stream as a number.
          [](python_compute&, uintptr_t stream) { torch_stream = reinterpret_cast<void*>(stream); })
      .def("allocate_shared",
           [](python_compute& self, size_t bytes) {
             auto memory = std::make_unique<std::shared_ptr<std::byte>>();
             {
               const nb::gil_scoped_release others_run;
               const timed_as waiting(activity::waiting);
               self.with_holders([&](auto& holders) { *memory = holders.allocate_shared(bytes); });
             }
             const auto address = reinterpret_cast<uintptr_t>(memory->get());
             return std::pair(address, nb::capsule(memory.release(), [](void* held) noexcept {
                                delete static_cast<std::shared_ptr<std::byte>*>(held);
                              }));
           })
      .def(
          "start_reduce",
          [](python_compute& self, const memory_tuple& memory, bool takes_most) {
            self.with_holders([&](communicator& holders) {
              holders.start_all_reduce(buffer_at(memory, data_type::float64),
                                       takes_most ? reduction::max : reduction::sum);
            });
          },
          without_gil())
      .def(
          "start_broadcast",
          [](python_compute& self, const memory_tuple& memory, int root) {
            self.with_holders(
                [&](auto& holders) { holders.start_broadcast(buffer_at(memory), root); });
          },
          without_gil())
      .def(
          "wait",
          [](python_compute& self) {
            const timed_as waiting(activity::waiting);
            self.with_holders([](communicator& holders) { holders.wait(); });
          },
          without_gil())
      .def("gather",
           [](python_compute& self, const nb::bytes& own) {
             std::vector all{text_of(own)};
             {
               const nb::gil_scoped_release others_run;
               self.with_holders([&](auto& holders) { all = gather_texts(holders, all[0]); });
             }
             nb::list texts;
             for (const auto& each : all)
               texts.append(bytes_of(each));
             return texts;
           })
      .def("share_of",
           [](python_compute& self, int64_t units) {
             const auto dealt = self.speeds().dealt().of(self.rank(), units);
             return dealt ? std::optional(std::tuple(dealt->begin, dealt->end, dealt->first_member))
                          : std::nullopt;
           })
      .def("begin_passes", [](python_compute& self) { self.speeds().begin_passes(); })
      .def("end_passes", &python_compute::end_passes, without_gil())
      .def("commit", &python_compute::commit, without_gil());
}

void bind_slices(nb::module_& module, nb::class_<python_compute>& worker) {
  using move_tuple = std::tuple<int, std::vector<int>, size_t, std::optional<memory_tuple>>;
  module.attr("SLICES") = slice_count;
  module.attr("LEAST_SHARED_BYTES") = least_shared_weight_bytes;
  module.def("slice_start", slice_start);
  nb::class_<slice_move>(module, "SliceMove")
      .def_ro("first", &slice_move::first)
      .def_ro("end", &slice_move::end)
      .def_ro("root", &slice_move::root)
      .def_ro("receivers", &slice_move::receivers);
  nb::class_<dealing>(module, "Dealing")
      .def("covers", &dealing::covers)
      .def("due_to", &dealing::due_to)
      .def("sourced_by", &dealing::sourced_by)
      .def("to_redeal", &dealing::to_redeal)
      .def("to_reach", &dealing::to_reach)
      .def("redealt", &dealing::redealt);
  worker
      .def(
          "gather_hands",
          [](python_compute& self, slice_list held) {
            std::vector hands{self.hand_with(std::move(held))};
            self.with_holders([&](auto& holders) { hands = gather_hands(holders, hands[0]); });
            return dealing(std::move(hands));
          },
          without_gil())
      .def(
          "move",
          [](python_compute& self, const std::vector<move_tuple>& given,
             const std::function<memory_tuple(size_t)>& scratch) {
            std::vector<byte_move> moves;
            moves.reserve(given.size());
            for (const auto& [root, receivers, bytes, memory] : given)
              moves.push_back({root, receivers, bytes, memory ? buffer_at(*memory) : buffer()});
            self.with_holders([&](communicator& holders) {
              move_bytes(holders, moves, [&](size_t bytes) { return buffer_at(scratch(bytes)); });
            });
          },
          without_gil());
}

} // namespace
} // namespace troupe

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own.
NB_MODULE(_core, module) {
  using namespace troupe;
  nb::set_leak_warnings(false);
  module.attr("__version__") = TROUPE_VERSION;
  module.attr("HURRY_SIGNAL") = python_compute::hurry_signal();
  module.attr("VACANT") = vacant_lead;
  const nb::exception<interrupted> ended(module, "Interrupted");
  const nb::exception<collective_mismatch> mismatch(module, "Mismatch");
  const nb::exception<input_error> bad_input(module, "BadInput");
  const nb::exception<worker_released> released(module, "Released", PyExc_BaseException);
  nb::enum_<join_point>(module, "JoinPoint")
      .value("NONE", join_point::none)
      .value("BOUNDARY", join_point::boundary)
      .value("INNER_LOOP", join_point::inner_loop);
  nb::enum_<failure_kind>(module, "Failure")
      .value("EXCEPTION", failure_kind::exception)
      .value("BAD_INPUT", failure_kind::bad_input)
      .value("FATAL", failure_kind::fatal);
  nb::enum_<activity>(module, "Activity")
      .value("DATA", activity::data)
      .value("COMPUTE", activity::compute)
      .value("WAITING", activity::waiting)
      .value("SAVING", activity::saving);
  nb::enum_<data_type>(module, "DataType")
      .value("FLOAT16", data_type::float16)
      .value("BFLOAT16", data_type::bfloat16)
      .value("FLOAT32", data_type::float32)
      .value("FLOAT64", data_type::float64)
      .value("INT64", data_type::int64);
  bind_files(module);
  nb::class_<python_compute> worker(module, "Worker");
  bind_life(worker);
  bind_news(worker);
  bind_exchanges(module, worker);
  bind_slices(module, worker);
  module.def(
      "start_worker",
      [] {
        // By default glibc hands large blocks back at once, and each step would fault them in.
        ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
        ::mallopt(M_TRIM_THRESHOLD, 512 << 20);
        return the_worker = new python_compute;
      },
      nb::rv_policy::reference);
  module.def("release_free_memory", [] { ::malloc_trim(0); });
  module.def("await_end_at_exit", [] { Py_AtExit([] { the_worker->await_end(); }); });
  module.def("drop_private_descriptors", drop_private_descriptors);
}
