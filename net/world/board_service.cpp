#include "net/world/board_service.hpp"

#include "config/text.hpp"
#include "net/world/board.hpp"

namespace troupe {

// Apart from `loop` itself, all of it belongs to the loop's thread.
struct board_service::impl {
  struct client {
    std::shared_ptr<frame_link> link;
    int64_t unanswered = 0;
  };

  void attach(unique_fd plain) {
    const auto id = ++last_client;
    clients[id].link = loop->attach(
        std::move(plain), [this, id](const frame& given) { take(id, given); },
        [this, id] {
          worlds.lose(id, "has died or lost its connection");
          clients.erase(id);
        });
  }

  void take(uint64_t id, const frame& given) {
    auto& from = clients.at(id);
    from.unanswered = 0;
    try {
      if (const auto kind = static_cast<board_signal>(given.kind); kind != board_signal::beat)
        worlds.on({id, given.id}, kind, decode_fields(given.bytes));
    } catch (const std::logic_error&) {
      from.link->close();
    }
  }

  // Counting beats and not seconds, it blames nobody for a time in which it did not run itself.
  void tick() {
    const int64_t allowed = std::max<int64_t>(timeout / beat, 1);
    for (auto& [id, each] : clients) {
      if (++each.unanswered <= allowed)
        send_fields(*each.link, board_signal::beat, 0, {std::to_string(timeout.count())});
      else
        worlds.lose(id, "was silent for " + spell(timeout));
    }
    loop->after(beat, [this] { tick(); });
  }

  std::chrono::milliseconds beat;
  std::chrono::milliseconds timeout;
  uint64_t last_client = 0;
  std::map<uint64_t, client> clients;
  board worlds{[this](const board::address& to, board_signal kind, const field_list& fields) {
    send_fields(*clients.at(to.link).link, kind, to.ticket, fields);
  }};
  std::optional<frame_loop> loop; ///< Last, so that it ends before what it uses.
};

board_service::board_service(std::chrono::milliseconds beat, std::chrono::milliseconds timeout)
    : impl_(std::make_unique<impl>(beat, timeout)) {}

board_service::~board_service() = default;

void board_service::admit(unique_fd plain) {
  auto* self = impl_.get();
  if (!self->loop)
    self->loop.emplace().after(self->beat, [self] { self->tick(); });
  self->loop->after({}, [self, held = std::make_shared<unique_fd>(std::move(plain))] {
    self->attach(std::move(*held));
  });
}

} // namespace troupe
