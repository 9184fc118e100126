// A worker program with toy models that misbehave on request; and, given a job file and a number
// of samples, the plain loop that trains the same job in one process; or given "duel", steps and
// a batch, the same for that loop.
#include "net/comm/communicator.hpp"
#include "tests/model/plain_loop.hpp"
#include "tests/model/toy_loops.hpp"
#include "tests/model/toy_models.hpp"
#include "troupe/program.hpp"
#include "troupe/report.hpp"

#include <torch/nn/modules/linear.h>

#include <csignal>
#include <iostream>
#include <thread>
#include <unistd.h>

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// The folder in which a test orders faults, a file for each.
fs::path fault_folder() {
  const char* folder = std::getenv("TEST_FAULTS");
  return folder == nullptr ? "/nonexistent" : folder;
}

bool standing(const std::string& fault) {
  return ::access((fault_folder() / fault).c_str(), F_OK) == 0;
}

/// Takes an order that is to be obeyed once, and leaves the proof that it was.
bool fires(const std::string& fault) {
  return ::rename((fault_folder() / fault).c_str(),
                  (fault_folder() / (fault + ".fired")).c_str()) == 0;
}

void hold_while(const std::string& fault, const std::stop_token& stop) {
  if (!standing(fault))
    return;
  std::ofstream(fault_folder() / (fault + ".fired")) << ::getpid();
  while (standing(fault) && !stop.stop_requested())
    std::this_thread::sleep_for(2ms);
}

void misbehave(const batch& samples, torch::nn::Module& /*module*/, model_output& output) {
  const auto rank = "-" + std::to_string(samples.rank);
  hold_while(samples.training ? "hold-at-" + std::to_string(samples.step) : "hold-evaluation",
             samples.stop);
  hold_while("hold" + rank, samples.stop);
  if (standing("slow"))
    std::this_thread::sleep_for(5ms);
  if (standing("slow-data" + rank)) {
    const loading_data slowly;
    std::this_thread::sleep_for(50ms);
  }
  if (samples.training && standing("report"))
    report_scalar(read_file(fault_folder() / "report"), static_cast<double>(samples.step));
  if (standing("nan"))
    output.loss = output.loss * std::numeric_limits<double>::quiet_NaN();
  if (standing("crash-at-" + std::to_string(samples.step)))
    std::raise(SIGSEGV);
  if (fires("print" + rank))
    std::cout << "a line from the model" << '\n';
  if (fires("throw" + rank) || standing("always-throw" + rank))
    throw std::runtime_error("shape mismatch in fc1");
  if (fires("sleep" + rank))
    std::this_thread::sleep_for(24h);
  if (fires("spin" + rank))
    for (const std::atomic<bool> never = false; !never;) {
    }
}

model make_slow_starter(const model_context& context) {
  hold_while("hold-prepare", context.stop);
  if (fires("sleep-prepare"))
    std::this_thread::sleep_for(24h);
  const auto weight = at::zeros({1});
  auto module = std::make_shared<torch::nn::Module>("starter");
  module->register_parameter("weight", weight);
  return {module, [=](const batch&) { return model_output{(weight - 1).square().sum()}; }};
}

model make_streamed(const model_context& /*context*/) {
  const auto line = std::make_shared<torch::nn::LinearImpl>(1, 1);
  const auto next = [](const stream_request& request) -> std::optional<tensor_map> {
    hold_while("starve-" + std::to_string(request.rank), request.stop);
    if (standing("end-of-stream"))
      return std::nullopt;
    return tensor_map{{"inputs", at::rand({request.samples, 1})}};
  };
  const auto forward = [line](const batch& rows) {
    return model_output{at::mse_loss(line->forward(rows.inputs), 2 * rows.inputs)};
  };
  return {.module = line, .forward = forward, .train = stream_source{next}};
}

/// Goes one further in each step, and has its best score at 30.
void run_valley(loop& job) {
  torch::nn::Module module;
  const auto place = module.register_buffer("place", at::zeros({}));
  job.wrap(module);
  job.on_evaluate([&](step& now) {
    if (now.leads() && fires(c10::str("die-scoring-at-", now.number())))
      std::raise(SIGKILL);
    now.report_score(std::abs(place.item<double>() - 30));
  });
  job.run([&](step& now) {
    if (now.leads() && now.number() == 59)
      std::cout << "led to " << job.out().string() << " from " << fs::current_path().string()
                << '\n';
    place.add_(1);
    return at::Tensor();
  });
}

void misbehave_in_duel() {
  duel_probe().before_run = [](loop& job) {
    static torch::nn::Linear head(2, 2);
    if (fires("extra-parameter"))
      job.wrap(*head, "head");
  };
  duel_probe().after_run = [] {
    std::cout << "the last words";
    if (standing("throw-after-run"))
      throw std::runtime_error("the disk is full");
  };
  duel_probe().between_updates = [](step& now) {
    if (standing("mismatch"))
      now.all_reduce(at::zeros({5 + now.rank()}));
    if (standing("slow"))
      std::this_thread::sleep_for(5ms);
    if (fires("sleep-between"))
      std::this_thread::sleep_for(24h);
    if (fires(c10::str("die-between-at-", now.number(), "-", now.rank())))
      std::raise(SIGKILL);
  };
}

/// A real communicator whose abort can be ordered never to end, as NCCL's sometimes does not, and
/// whose wait can be ordered to last until the abort, as on a link that drops all packets.
class stubborn_communicator final : public communicator {
public:
  stubborn_communicator(const communicator_options& options, std::shared_ptr<communicator> inner)
      : communicator(options), inner_(std::move(inner)) {}

  bool overlaps() const override { return inner_->overlaps(); }

private:
  void do_close() override {
    if (fires("hang-in-abort-" + std::to_string(rank())))
      std::this_thread::sleep_for(24h);
    inner_->close();
  }

  void do_connect(const std::shared_ptr<rendezvous>& keys) override { inner_->connect(keys); }
  std::shared_ptr<std::byte> do_allocate_shared(size_t bytes) override {
    return inner_->allocate_shared(bytes);
  }
  void do_start(const collective& operation, bool /*awaited*/) override {
    inner_->start(operation);
  }
  void do_wait(const condition& also) override {
    inner_->wait(also);
    if (fires("dead-link-" + std::to_string(rank())))
      aborted_.wait(false);
  }
  void do_abort() override {
    inner_->abort();
    aborted_ = true;
    aborted_.notify_all();
  }

  std::shared_ptr<communicator> inner_;
  std::atomic<bool> aborted_ = false;
};

} // namespace

// The linker's --wrap puts the second of these in the place of `make_communicator`.
std::shared_ptr<communicator> make_real(const communicator_options&) asm("__real_" WRAPPED_SYMBOL);
std::shared_ptr<communicator>
make_wrapped(const communicator_options&) asm("__wrap_" WRAPPED_SYMBOL);

std::shared_ptr<communicator> make_wrapped(const communicator_options& options) {
  const auto real = make_real(options);
  return standing("stubborn") ? std::make_shared<stubborn_communicator>(options, real) : real;
}

} // namespace troupe::testing

// Tensors do not come from here, but the copy for a checkpoint does.
void* operator new(size_t bytes) {
  constexpr size_t large = size_t{1} << 20;
  void* memory =
      bytes >= large && troupe::testing::standing("no-large-memory") ? nullptr : std::malloc(bytes);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

int main(int argc, char** argv) {
  using namespace troupe;
  using namespace troupe::testing;
  register_toy_models();
  register_model("slow-starter", make_slow_starter);
  register_model("huge", [](const model_context&) {
    return model{std::make_shared<torch::nn::LinearImpl>(1 << 24, 1 << 24)};
  });
  register_model("streamed", make_streamed);
  register_toy_loops();
  register_loop("valley", run_valley);
  misbehave_in_duel();
  if (argc == 4) {
    std::cout << nlohmann::json(plain_duel("adam", std::stol(argv[2]), std::stol(argv[3])));
    return 0;
  }
  if (argc == 3) {
    const plain_loop oracle(parse_job(read_settings(argv[1])),
                            toy_images(static_cast<uint32_t>(std::stoul(argv[2]))));
    std::cout << nlohmann::json{{"weights", oracle.weights()}, {"losses", oracle.losses()}};
    return 0;
  }
  if (standing("fail-to-start")) {
    std::cerr << "no licence for this host\n";
    return 3;
  }
  const scoped_probe probe(misbehave);
  return run_worker();
}
