#include "tests/config/settings_fixture.hpp"

using namespace troupe;
using testing::refused;

BOOST_FIXTURE_TEST_SUITE(job, testing::settings_fixture)

BOOST_AUTO_TEST_CASE(the_shipped_job_is_the_documented_one) {
  auto job = parse_job(read_settings(TROUPE_SOURCE_DIR "/config/fashion-mnist.ini"));
  BOOST_TEST(job.model == "mlp");
  BOOST_TEST(job.workers.value() == 4);
  BOOST_TEST(job.epochs == 20);
  BOOST_TEST(job.batch == 128);
  BOOST_TEST(job.options.integer("hidden", 0, 1, 1000) == 256);
  BOOST_TEST(job.options.number("dropout", 1, 0, 1) == 0);
  BOOST_TEST(job.optimizer.lr == 1e-3);
  BOOST_TEST((job.optimizer.name == optimizer_kind::adamw));
  BOOST_TEST((job.optimizer.schedule == schedule_kind::cosine));
}

BOOST_AUTO_TEST_CASE(each_key_reaches_its_own_field) {
  const auto job = parse_job(read(
      "[job]\nmodel=m\nprogram=/p\nworkers=9\nmin-workers=2\ncpus=1.5\ngpus=0.29\ndevice=CUDA\n"
      "threads=3\nsteps=1e6\nepochs=4\nbatch=1_000\nmicro-batch=5\nseed=18446744073709551615\n"
      "shuffle=No\nstep-timeout=6\nprepare-timeout=7\ncancel-grace=0\nmax-tries=8\n"
      "max-skipped=+11\nlog-every=12.0\n[optimizer]\nname=SGD\nlr=.5\nschedule=Cosine\n"
      "warmup-steps=13\nmin-lr=0.1\nweight-decay=0.2\nmomentum=0.3\nbeta1=0.4\nbeta2=0.6\n"
      "eps=7E-1\nclip=0.8\n"));
  const auto& optimizer = job.optimizer;
  const std::vector<int64_t> counts{*job.workers,
                                    job.min_workers,
                                    job.cpus,
                                    *job.gpus,
                                    *job.threads,
                                    *job.steps,
                                    job.epochs,
                                    job.batch,
                                    *job.micro_batch,
                                    job.step_timeout.count(),
                                    job.prepare_timeout.count(),
                                    job.cancel_grace.count(),
                                    job.max_tries,
                                    job.max_skipped,
                                    job.log_every,
                                    optimizer.warmup_steps};
  BOOST_TEST(counts == std::vector<int64_t>(
                           {9, 2, 1500, 290, 3, 1000000, 4, 1000, 5, 6000, 7000, 0, 8, 11, 12, 13}),
             boost::test_tools::per_element());
  const std::vector<double> rates{optimizer.lr,       optimizer.min_lr, *optimizer.weight_decay,
                                  optimizer.momentum, optimizer.beta1,  optimizer.beta2,
                                  optimizer.eps,      optimizer.clip};
  BOOST_TEST(rates == std::vector<double>({0.5, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8}),
             boost::test_tools::per_element());
  BOOST_TEST(job.program == "/p");
  BOOST_TEST(job.seed == UINT64_MAX);
  BOOST_TEST(!job.shuffle);
  BOOST_TEST((job.device == device_kind::cuda));
  BOOST_TEST((optimizer.name == optimizer_kind::sgd));
}

BOOST_AUTO_TEST_CASE(checkpoints_go_to_a_bucket_or_a_folder) {
  BOOST_TEST(job_with({"job.checkpoints=s3://b/a b/"}).checkpoints == "s3://b/a b/");
  BOOST_TEST(job_with({"job.checkpoints=here"}).checkpoints ==
             (std::filesystem::current_path() / "here").string());
  BOOST_TEST(job_with({"job.checkpoints=/runs/12:30"}).checkpoints == "/runs/12:30");
  for (const std::string place : {"s3://", "s3://me:secret@b/x", "gs://b/x", "https://host/b",
                                  "s3:/b/x", "s3:b", "s3//b/x", "s3;//b/x", "host:/folder"})
    BOOST_TEST(refused([&] { job_with({"job.checkpoints=" + place}); }, "s3://bucket/prefix"));
}

BOOST_AUTO_TEST_CASE(times_take_units_and_a_bare_number_is_seconds) {
  for (const auto& [text, ms] : std::vector<std::pair<std::string, int64_t>>{{"200ms", 200},
                                                                             {"1.5s", 1500},
                                                                             {"10 min", 600'000},
                                                                             {"2H", 7'200'000},
                                                                             {"3", 3000},
                                                                             {"5000us", 5}})
    BOOST_TEST(job_with({"job.step-timeout=" + text}).step_timeout.count() == ms);
}

BOOST_AUTO_TEST_CASE(the_later_setting_wins_even_over_a_bad_one) {
  BOOST_TEST(job_with({"job.batch=0", "job.batch=3"}).batch == 3);
  BOOST_TEST(!job_with({"job.workers=2", "job.workers=Auto"}).workers);
}

BOOST_AUTO_TEST_CASE(a_bad_value_is_named_with_its_key) {
  for (const std::string assignment : {"job.batch=0",          "job.batch=",
                                       "job.batch=1.5",        "job.batch=1.000",
                                       "job.batch=1,000",      "job.batch=12x",
                                       "job.workers=-1",       "job.workers=16385",
                                       "job.steps=1e30",       "job.seed=-1",
                                       "job.gpus=1.5",         "job.cpus=0.0001",
                                       "job.device=gpu",       "job.shuffle=maybe",
                                       "job.step-timeout=0",   "job.step-timeout=5 parsecs",
                                       "job.cancel-grace=-1s", "job.cancel-grace=inf",
                                       "optimizer.lr=nan",     "optimizer.lr=inf",
                                       "optimizer.lr=0,001",   "optimizer.lr=-1",
                                       "optimizer.beta2=1",    "optimizer.eps=0",
                                       "optimizer.min-lr=1"})
    BOOST_TEST(refused([&] { job_with({assignment}); },
                       "--set: " + assignment.substr(0, assignment.find('=')) + " must be"));
}

BOOST_AUTO_TEST_CASE(a_mistake_in_a_file_is_named_with_its_line_and_its_cure) {
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {"wokers=2", R"(job.ini:3: unknown key "wokers" in [job]; did you mean "workers"?)"},
           {"lr=1", "it belongs in [optimizer]"},
           {"zzz=1", "its keys are model, init, init-skip, program, folder, workers"},
           {"[optimiser]\nlr=1", R"(unknown section "optimiser"; did you mean "optimizer"?)"},
           {"[middleman]\nheartbeat-interval=1s", "--config-file"},
           {"min-workers=3\nworkers=2",
            "job.ini:3: job.min-workers must be at most job.workers (2)"},
           {"device=cuda\ngpus=0", "job.ini:4: job.gpus must be more than 0"},
           {"[data]\nformat=csv", "job.ini:4: data.format must be"},
           {"[data]\ntest-labels=x", "job.ini:4: data.test-labels has no samples"},
       })
    BOOST_TEST(refused([&] { parse_job(read("[job]\nmodel=mlp\n" + row.first)); }, row.second));
  BOOST_TEST(refused([&] { parse_job(read("[job]\nbatch=1")); }, "job.ini: job.model is missing"));
  BOOST_TEST(refused([&] { parse_job(read("")); }, "job.model is missing"));
}

BOOST_AUTO_TEST_CASE(a_model_defines_its_keys_by_asking_for_them) {
  auto options = job_with({"model.hiden=3", "model.top_k=9", "model.name=A b"}).options;
  BOOST_TEST(options.integer("hidden", 256, 1, 1000) == 256);
  BOOST_TEST(options.text("name", "") == "A b");
  BOOST_TEST(refused([&] { options.integer("top_k", 1, 1, 5); },
                     "model.top-k must be a whole number from 1 to 5"));
  BOOST_TEST(refused([&] { options.refuse_unread("mlp"); }, R"(did you mean "hidden"?)"));
  BOOST_TEST(options.number("hiden", 0, 0, 5) == 3);
  BOOST_CHECK_NO_THROW(options.refuse_unread("mlp"));
}

BOOST_AUTO_TEST_SUITE_END()
