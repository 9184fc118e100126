#pragma once

#include "actors/protocol/messages.hpp"

#include <boost/pfr/core.hpp>
#include <boost/preprocessor/seq/for_each.hpp>
#include <caf/actor_system.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/type_id.hpp>
#include <caf/typed_actor.hpp>

#include <tuple>
#include <type_traits>

// The actors' interfaces, and all that ties the messages to this version of CAF.

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::local_task)

namespace troupe {

/// Serializes any plain struct of this namespace, field by field.
template <class Inspector, class Message>
  requires(std::is_aggregate_v<Message> && std::is_class_v<Message> &&
           !std::is_same_v<Message, local_task>)
typename Inspector::result_type inspect(Inspector& visit, Message& message) {
  return std::apply(
      [&]<class... Fields>(Fields&... fields) {
        static_assert(!(std::is_floating_point_v<Fields> || ...), "send numbers as `real`");
        return visit(fields...);
      },
      boost::pfr::structure_tie(message));
}

template <class... Messages>
using takes = caf::typed_actor<caf::reacts_to<Messages>...>;

/// An actor as its own process sees it. No other can hand it a function.
template <class Handle>
using with_tasks = std::conditional_t<std::is_same_v<Handle, takes<local_task>>, Handle,
                                      typename Handle::template extend<caf::reacts_to<local_task>>>;

template <class Request, class Reply>
using answers = typename caf::replies_to<Request>::template with<Reply>;

using supervisor_actor =
    takes<pong, leaving, agent_hello, worker_output, worker_exit, data_opened, worker_hello,
          workers_wanted, worker_returned, worker_evicted, job_ended, output_taken, group_change,
          group_ranked, gpu_spoilt, memory_measured, steps_lost>::
        extend<answers<group_request, job_found>, answers<greeting, greeting_reply>,
               answers<submission, job_found>, answers<script_request, job_found>,
               answers<job_query, job_found>, answers<cluster_query, cluster_found>,
               answers<node_checkup, node_findings>, answers<coordinator_query, coordinator_found>>;

using job_actor =
    takes<worker_granted, workers_lacking, job_notice, worker_online, worker_news, worker_output,
          worker_report, step_batch, key_value, key_wanted, file_chunk, chunk_wanted, part_offer,
          piece_stored, checkpoint_wanted, piece_loaded, follow_job, data_described, read_logs,
          logs_taken, rank_report, step_trace, gpu_spoilt, move_workers, export_failed, briefing,
          scalars_logged, speed_news, python_traceback>::extend<answers<job_command, job_answer>>;

/// To clients it is a `job_actor`, and to the supervisor a `driver_actor`.
using script_actor = takes<group_changed, workers_lacking, worker_news, worker_output, runner_hello,
                           pong, leaving, script_ready, script_began, script_failed, script_ended,
                           script_vitals, script_signal, script_remark, script_output, read_logs,
                           logs_taken, follow_job>::extend<answers<job_command, job_answer>>;

using runner_actor = takes<ping, output_taken, script_prepare, script_begin, script_stop,
                           script_signal, script_remark, script_over, job_event>;

using agent_actor =
    takes<ping, dismissal, agent_welcome, start_worker, kill_worker, open_data, close_data,
          output_taken, steps_lost>::extend<answers<node_checkup, node_findings>>;

using worker_actor =
    takes<ping, dismissal, prepare_order, order, form_order, steps_taken, key_value, file_chunk,
          chunk_taken, part_order, part_done, checkpoint_found, briefing, newcomers>;

using coordinator_actor =
    takes<pong, world_join, world_fenced, world_leave, world_release, world_key, world_fence>;

/// Hears the coordinator for all the worlds of one process.
using world_client_actor =
    takes<ping, world_key, world_fence, world_seated, world_complete, world_departure, world_abort>;

/// Listens for a worker group in its driver.
using driver_actor =
    takes<group_changed, workers_lacking, worker_online, worker_news, worker_output>;

/// Whoever sent `follow_job`.
using follower_actor = takes<job_event, job_progress, job_answer>;

/// Whoever sent `read_logs`.
using reader_actor = takes<logs_found>;

} // namespace troupe

#define TROUPE_ADD_TYPE_ID(repetition, block, name) CAF_ADD_TYPE_ID(block, (troupe::name))

// clang-format off
CAF_BEGIN_TYPE_ID_BLOCK(troupe_messages, caf::first_custom_type_id)
BOOST_PP_SEQ_FOR_EACH(TROUPE_ADD_TYPE_ID, troupe_messages,
  (greeting) (greeting_reply) (ping) (pong) (leaving) (dismissal) (worker_output) (output_taken)
  (worker_exit) (agent_hello) (agent_welcome) (start_worker) (kill_worker) (open_data)
  (data_opened) (close_data) (worker_hello) (workers_wanted) (worker_returned) (worker_evicted)
  (job_ended) (worker_granted) (workers_lacking) (job_notice) (data_described) (worker_online)
  (worker_news) (prepare_order) (order) (form_order) (step_batch) (steps_taken) (worker_report)
  (key_value) (key_wanted) (file_chunk) (chunk_taken) (chunk_wanted) (submission) (job_query)
  (job_found) (cluster_query) (cluster_found) (job_command) (job_answer) (follow_job) (job_event)
  (job_progress) (group_request) (group_change) (group_changed) (group_ranked) (read_logs)
  (logs_found) (logs_taken) (script_request) (runner_hello) (script_prepare) (script_ready)
  (script_begin) (script_began) (script_failed) (script_stop) (script_ended) (script_signal)
  (script_vitals)
  (script_remark) (script_output) (script_over) (rank_report) (node_checkup) (node_findings)
  (step_trace) (gpu_spoilt) (memory_measured) (steps_lost) (move_workers) (export_failed)
  (coordinator_query) (coordinator_found) (world_join) (world_fenced) (world_leave)
  (world_release) (world_key) (world_fence) (world_seated) (world_complete) (world_departure)
  (world_abort) (briefing) (newcomers) (scalars_logged) (python_traceback) (part_offer)
  (part_order) (piece_stored) (part_done) (checkpoint_wanted) (checkpoint_found) (piece_loaded)
  (speed_news))
CAF_END_TYPE_ID_BLOCK(troupe_messages)
// clang-format on
