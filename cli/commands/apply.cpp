// The commands that apply a trained model. They check their words, and become the worker program.
#include "base/errors.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"
#include "cli/commands/table.hpp"
#include "cli/session/session.hpp"
#include "config/values.hpp"
#include "model/files/apply_request.hpp"
#include "model/files/recipe.hpp"

#include <csignal>
#include <unistd.h>

namespace troupe {
namespace {

/// Fills in which model `order` is about, and returns the worker program that has it.
std::string describe_model(const session& context, const invocation& given, apply_request& order) {
  const weights_file weights(given.text("MODEL"));
  order.weights = weights.path();
  order.script = given.text("--script");
  if (given.has("--job")) {
    order.job = read_settings(given.text("--job"));
    for (const auto& assignment : given.all("--set"))
      order.job.push_back(parse_override(assignment));
    const auto program = parse_job(order.job).program;
    return program.empty() ? context.program : program;
  }
  if (given.has("--set"))
    throw input_error("--set changes a job file, so it needs --job");
  const auto made = find_recipe(weights);
  if (!made)
    throw input_error(printable(order.weights) + " has no " + recipe::file_name +
                      " beside it to say which model it is; name the job's file with --job");
  order.recipe = to_text(*made);
  return context.program.empty() || made->program.empty() ? made->program : context.program;
}

process_spec apply_process(const std::string& program) {
  try {
    return worker_program_process(program);
  } catch (const input_error& error) {
    throw input_error(error.what() +
                      std::string(program.empty() ? "" : "; name it with --program"));
  }
}

[[noreturn]] void hand_over(session& context, const invocation& given, apply_request order) {
  const auto program = describe_model(context, given, order);
  auto process = apply_process(given.has("--program")
                                   ? std::filesystem::absolute(given.text("--program")).string()
                                   : program);
  if (order.weights != given.text("MODEL") && !order.weights.ends_with("model.safetensors"))
    context.out.notice("using " + order.weights);
  order.output = ::dup(STDOUT_FILENO);
  if (order.output < 0 || ::dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
    throw_errno("cannot pass on standard output");
  const auto file = write_apply_request(order);
  process.environment[apply_variable] = std::to_string(file.get());
  for (const auto& [name, value] : process.environment)
    ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words;
  words.reserve(process.command.size() + 1);
  for (auto& word : process.command)
    words.push_back(word.data());
  words.push_back(nullptr);
  // As any filter does, it ends quietly when its reader has left.
  sigset_t none;
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  ::execv(words[0], words.data());
  throw_errno("cannot run the worker program " + process.command[0]);
}

int perform_predict(session& context, const invocation& given) {
  prediction_order order{.data = given.text("DATA"),
                         .labels = given.text("--labels"),
                         .label_column = given.text("--label-column"),
                         .id_column = given.text("--id-column"),
                         .out = given.text("--out"),
                         .probabilities = given.has("--probabilities")};
  if (order.labels.empty() && !order.label_column.empty())
    order.labels = order.data;
  if (given.has("--batch"))
    order.batch = given.integer("--batch", 1, 1 << 20);
  if (given.has("--out") && order.out.empty())
    throw input_error("--out is empty; name a file, or leave it out to print the predictions");
  hand_over(context, given, {.prediction = order});
}

int perform_generate(session& context, const invocation& given) {
  const auto value = [&](const char* name) { return setting{name, given.text(name), "generate"}; };
  sampling_order order{.prompt = given.text("--prompt"), .raw = given.has("--raw")};
  if (given.has("--length"))
    order.length = given.integer("--length", 0, 1'000'000'000);
  if (given.has("--temperature"))
    order.temperature = as_number(value("--temperature"), 0, 1000);
  if (given.has("--top-k"))
    order.top_k = given.integer("--top-k", 0, 1'000'000'000);
  if (given.has("--seed"))
    order.seed = as_unsigned(value("--seed"));
  if (order.raw && ::isatty(STDOUT_FILENO) != 0)
    throw input_error("--raw does not write to a terminal; send the output to a file");
  hand_over(context, given, {.generates = true, .sampling = order});
}

/// Puts the parameters that both commands have around `own`.
std::vector<parameter> with_model(std::vector<parameter> own) {
  own.insert(own.begin(), {"MODEL", "", "a run's folder, a checkpoint or a safetensors file"});
  own.insert(own.end(),
             {{"--job", "JOB.ini", "builds the model from this job, not as its run has recorded"},
              {"--set", "SECTION.KEY=VALUE", "wins over that file; can be repeated"},
              {"--program", "FILE", "the worker program, if it has moved"},
              {"--script", "FILE", "the TorchScript file, if it has moved"}});
  return own;
}

} // namespace

command predict_command() {
  return {"predict",
          "Applies a trained model to a data file, and writes CSV.",
          "predict runs/flowers new.csv --out predictions.csv",
          with_model({{"DATA", "", "the samples, in any format that a job reads"},
                      {"--labels", "FILE", "their labels, to report how well the model does"},
                      {"--label-column", "NAME", "their column in that table, or in DATA"},
                      {"--id-column", "NAME", "a column of DATA to copy to the output"},
                      {"--out", "FILE", "where the CSV goes (default: standard output)"},
                      {"--probabilities", "", "add a column for each class"},
                      {"--batch", "N", "samples in one forward pass (default: 256)"}}),
          perform_predict,
          false};
}

command generate_command() {
  return {"generate",
          "Lets a trained language model go on with a text.",
          "generate runs/gpt --prompt \"In the beginning\" --length 300",
          with_model({{"--prompt", "TEXT", "how it starts; numbers, for a model of a token file"},
                      {"--length", "N", "bytes or tokens to add (default: 500)"},
                      {"--temperature", "T", "0 takes the likeliest each time (default: 0.8)"},
                      {"--top-k", "K", "draw from the K likeliest only (default: 0, from all)"},
                      {"--seed", "N", "another seed gives another sample (default: 0)"},
                      {"--raw", "", "write the bytes as they are, with no escapes"}}),
          perform_generate,
          false};
}

} // namespace troupe
