#pragma once

#include "actors/wire/messages.hpp"

#include <boost/pfr/core.hpp>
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
using takes = caf::typed_actor<caf::reacts_to<local_task>, caf::reacts_to<Messages>...>;

template <class Request, class Reply>
using answers = typename caf::replies_to<Request>::template with<Reply>;

using supervisor_actor =
    takes<pong, leaving, agent_hello, worker_output, worker_exit, data_opened, worker_hello,
          workers_wanted, worker_returned, worker_evicted, job_ended, output_taken, group_change,
          group_ranked, gpu_spoilt, memory_measured,
          steps_lost>::extend<answers<group_request, job_found>, answers<greeting, greeting_reply>,
                              answers<submission, job_found>, answers<script_request, job_found>,
                              answers<job_query, job_found>, answers<cluster_query, cluster_found>,
                              answers<node_checkup, node_findings>>;

using job_actor =
    takes<worker_granted, workers_lacking, job_notice, worker_online, worker_news, worker_output,
          worker_report, step_batch, key_value, key_wanted, file_chunk, chunk_wanted, follow_job,
          data_described, read_logs, logs_taken, rank_report, step_trace, gpu_spoilt, move_workers,
          export_failed>::extend<answers<job_command, job_answer>>;

/// To clients it is a `job_actor`, and to the supervisor a `driver_actor`.
using script_actor = takes<group_changed, workers_lacking, worker_news, worker_output, runner_hello,
                           pong, leaving, script_ready, script_began, script_failed, script_ended,
                           script_signal, script_remark, script_output, read_logs, logs_taken,
                           follow_job>::extend<answers<job_command, job_answer>>;

using runner_actor = takes<ping, output_taken, script_prepare, script_begin, script_stop,
                           script_signal, script_remark, script_over>;

using agent_actor =
    takes<ping, dismissal, agent_welcome, start_worker, kill_worker, open_data, close_data,
          output_taken, steps_lost>::extend<answers<node_checkup, node_findings>>;

using worker_actor = takes<ping, dismissal, prepare_order, order, form_order, steps_taken,
                           key_value, file_chunk, chunk_taken>;

/// A worker group's ear in its driver.
using driver_actor =
    takes<group_changed, workers_lacking, worker_online, worker_news, worker_output>;

/// Whoever sent `follow_job`.
using follower_actor = takes<job_event, job_progress, job_answer>;

/// Whoever sent `read_logs`.
using reader_actor = takes<logs_found>;

} // namespace troupe

CAF_BEGIN_TYPE_ID_BLOCK(troupe_messages, caf::first_custom_type_id)
CAF_ADD_TYPE_ID(troupe_messages, (troupe::greeting))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::greeting_reply))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::ping))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::pong))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::leaving))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::dismissal))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_output))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::output_taken))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_exit))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::agent_hello))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::agent_welcome))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::start_worker))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::kill_worker))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::open_data))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::data_opened))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::close_data))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_hello))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::workers_wanted))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_returned))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_evicted))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_ended))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_granted))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::workers_lacking))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_notice))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::data_described))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_online))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_news))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::prepare_order))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::order))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::form_order))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::step_batch))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::steps_taken))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::worker_report))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::key_value))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::key_wanted))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::file_chunk))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::chunk_taken))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::chunk_wanted))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::submission))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_query))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_found))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::cluster_query))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::cluster_found))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_command))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_answer))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::follow_job))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_event))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::job_progress))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::group_request))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::group_change))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::group_changed))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::group_ranked))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::read_logs))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::logs_found))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::logs_taken))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_request))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::runner_hello))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_prepare))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_ready))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_begin))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_began))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_failed))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_stop))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_ended))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_signal))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_remark))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_output))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::script_over))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::rank_report))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::node_checkup))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::node_findings))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::step_trace))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::gpu_spoilt))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::memory_measured))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::steps_lost))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::move_workers))
CAF_ADD_TYPE_ID(troupe_messages, (troupe::export_failed))
CAF_END_TYPE_ID_BLOCK(troupe_messages)
