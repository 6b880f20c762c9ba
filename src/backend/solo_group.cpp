#include <cstdlib>

#include "backend/host_group.hpp"
#include "core/error.hpp"

namespace plumbline::inline backend {
namespace {

[[noreturn]] void refuse_peer() { throw RunError("a single rank has no peer to exchange messages with"); }

class StreamRequest : public Request {
 public:
  explicit StreamRequest(Stream& stream) : stream_(stream) {}
  void wait() override { stream_.synchronize(); }
  bool done() override {
    wait();
    return true;
  }

 private:
  Stream& stream_;
};

/// With one rank, every collective is a copy.
class SoloCommunicator : public Communicator {
 public:
  explicit SoloCommunicator(Device& device) : device_(device) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::unique_ptr<Timer> create_timer() override { return device_.create_timer(); }
  std::string caveat(const Collective&) const override { return {}; }

  void run(Stream& stream, const Collective& collective, const void* send, void* receive) override {
    if (collective.kind == CollectiveKind::pt2pt) {
      refuse_peer();
    }
    if (send != receive && collective.kind != CollectiveKind::barrier) {
      device_.copy(stream, receive, send, collective.size_bytes());
    }
  }

  std::unique_ptr<Request> start(Stream& stream, const Collective& collective, const void* send,
                                 void* receive) override {
    run(stream, collective, send, receive);
    return std::make_unique<StreamRequest>(stream);
  }

  void run(Stream&, std::span<const Transfer> transfers) override {
    if (!transfers.empty()) {
      refuse_peer();
    }
  }

  std::unique_ptr<Request> start(Stream& stream, std::span<const Transfer> transfers) override {
    run(stream, transfers);
    return std::make_unique<StreamRequest>(stream);
  }

 private:
  Device& device_;
};

class SoloGroup : public HostGroup {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void barrier() override {}
  void idle_barrier() override {}
  void maximize(std::span<double>) override {}
  std::vector<std::string> all_gather(const std::string& bytes) override { return {bytes}; }
  void send(int, const std::string&) override { refuse_peer(); }
  void post(int, const std::string&) override { refuse_peer(); }
  std::optional<std::string> receive(int, double) override { refuse_peer(); }
  std::unique_ptr<HostGroup> split(int colour) override { return colour < 0 ? nullptr : open_solo_group(); }
  std::unique_ptr<Communicator> open_communicator(Device& device) override {
    auto own = device.open_own_communicator(*this);
    return own ? std::move(own) : std::make_unique<SoloCommunicator>(device);
  }
  [[noreturn]] void abort(int exit_status) override { std::_Exit(exit_status); }
};

}  // namespace

std::unique_ptr<HostGroup> open_solo_group() { return std::make_unique<SoloGroup>(); }

}  // namespace plumbline::inline backend
