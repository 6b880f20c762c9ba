#include "training/trainer.hpp"

#include <numeric>

#include "backend/random.hpp"

namespace plumbline::inline training {

Trainer::Trainer(const Job& job, const Layout& layout, const TrainingSettings& settings,
                 const LayoutGroups& groups, Device& device, Stream& stream,
                 std::function<void()> on_progress)
    : settings_(settings),
      groups_(groups),
      device_(device),
      stream_(stream),
      is_on_gpu_(device.info().kind == "gpu"),
      sequence_(job.sequence),
      vocabulary_(job.model.vocabulary),
      global_tokens_(static_cast<double>(job.global_batch) * static_cast<double>(job.sequence)),
      loss_scale_(job.precision == DataType::fp16 ? static_cast<float>(global_tokens_) : 1),
      on_progress_(std::move(on_progress)),
      cache_(job.model),
      step_(outline_step(job, layout, cache_)),
      uses_(block_uses(step_, groups.stage())),
      clock_(stream, groups, layout.pp() > 1 ? step_.pipeline().action_count() : 0),
      parameters_(uses_, job.tensor_type(), layout.sharding, settings.seed, groups, device, stream),
      shards_(parameters_, uses_, groups, device, stream, clock_),
      blocks_(step_.stages[groups.stage()], uses_, shards_, cache_, device, stream,
              {groups.devices(Group::tensor), groups.devices(Group::expert),
               groups.devices(Group::expert_tensor), groups.devices(Group::context), is_on_gpu_},
              [this](const Operation& operation, bool only_waits) { observe(operation, only_waits); }),
      data_parallel_(parameters_, layout,
                     settings.bucket_elements.value_or(bucket_elements(layout.stages.front())), groups,
                     stream, clock_),
      optimizer_(parameters_, data_parallel_.buckets(), layout, loss_scale_, groups, device, stream, clock_),
      link_(step_, groups, device, stream, clock_),
      micro_batch_tokens_(layout.micro_batch * job.sequence / layout.stages.front().cp),
      tokens_(step_.micro_batches * micro_batch_tokens_),
      token_ids_(device.memory().allocate(tokens_ * token_bytes)),
      labels_(device.memory().allocate(tokens_ * token_bytes)),
      losses_(device.memory().allocate(tokens_ * token_bytes)) {}

// The data-parallel group's ranks are ordered by replica, and then by their part of each micro-batch.
int64_t Trainer::global_token(int64_t index) const {
  const int64_t cp = groups_.size_of(Group::context);
  const int64_t micro_batch =
      groups_.rank_in(Group::data) / cp * step_.micro_batches + index / micro_batch_tokens_;
  return (micro_batch * cp + groups_.rank_in(Group::context)) * micro_batch_tokens_ +
         index % micro_batch_tokens_;
}

// A token follows from the seed and its place in the global batch, and its label is the one after it.
void Trainer::load_batch() {
  const uint64_t seed =
      random_bits(named_seed(settings_.seed, "tokens"), settings_.has_fresh_batches ? finished_steps_ : 0);
  std::vector<int32_t> ids(tokens_);
  for (const auto& [buffer, shift] : {std::pair(&token_ids_, 0), {&labels_, 1}}) {
    for (int64_t index = 0; index < tokens_; ++index) {
      // A sample is one token longer than the sequence.
      const int64_t token = global_token(index);
      ids[index] = static_cast<int32_t>(random_bits(seed, token + token / sequence_ + shift) % vocabulary_);
    }
    device_.upload(stream_, buffer->data(), ids.data(), buffer->bytes());
  }
  device_.fill_bytes(stream_, losses_.data(), 0, losses_.bytes());
}

void Trainer::observe(const Operation& operation, bool only_waits) {
  if (!is_on_gpu_) {
    data_parallel_.poll();
    link_.poll();
  }
  const auto* work = std::get_if<GroupCollective>(&operation.work);
  if (work == nullptr) {
    clock_.enter(blocks_.is_rebuilding() ? Part::recompute : part_of(operation));
  } else if (only_waits) {
    clock_.enter(part_of(operation));
  } else {
    clock_.meet(part_of(operation), work->group);
  }
}

Buffer Trainer::run_action(const Action& action, Buffer input) {
  const int64_t first = action.micro_batch * micro_batch_tokens_;
  const MicroBatch batch{.seed = random_bits(named_seed(settings_.seed, "dropout"), finished_steps_),
                         .first_token = global_token(first),
                         .gradient_scale = static_cast<float>(loss_scale_ / global_tokens_),
                         .token_ids = token_ids_.at(first * token_bytes),
                         .labels = labels_.at(first * token_bytes)};
  if (action.pass != ChunkPass::forward) {
    return blocks_.backward(action, batch, std::move(input), [&](size_t use) {
      if (action.micro_batch == step_.micro_batches - 1) {
        data_parallel_.release_gradients(use);
      }
    });
  }
  Buffer output = blocks_.forward(action, batch, std::move(input), [&](size_t use) {
    if (action.micro_batch == 0) {
      data_parallel_.need_weights(use);
    }
  });
  if (const PipelineShape pipeline = step_.pipeline();
      pipeline.number_of({groups_.stage(), action.chunk}) + 1 < pipeline.model_chunks()) {
    return output;
  }
  device_.copy(stream_, losses_.at(action.micro_batch * output.bytes()), output.data(), output.bytes());
  return {};
}

void Trainer::compute_gradients() {
  const std::vector<Action> actions = step_.pipeline().actions(groups_.stage()).expanded();
  Buffer handed;
  for (int64_t position = 0; position < std::ssize(actions); ++position) {
    const Action action = actions[position];
    handed = link_.exchange(position, std::move(handed));
    clock_.begin_pass(clock_.is_on() ? action_name(action, step_.layout.vpp() > 1) : "", action.pass);
    handed = run_action(action, std::move(handed));
    clock_.end_pass();
    if (on_progress_) {
      on_progress_();
    }
  }
  link_.exchange(std::ssize(actions), std::move(handed));
  data_parallel_.finish_reduction();
}

double Trainer::update() {
  const double norm = optimizer_.update(++finished_steps_, settings_.learning_rate);
  data_parallel_.share_weights();
  optimizer_.clear_gradients();
  return norm;
}

double Trainer::loss_term() {
  // Every TP rank has all of the losses.
  if (groups_.rank_in(Group::tensor) != 0) {
    return 0;
  }
  std::vector<float> losses(tokens_);
  device_.download(stream_, losses.data(), losses_.data(), losses_.bytes());
  return std::accumulate(losses.begin(), losses.end(), 0.0) / global_tokens_;
}

}  // namespace plumbline::inline training
