// Works a cuDNN graph out one operation at a time, knowing nothing of attention.

#include <cudnn.h>

#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "backend/gpu/simulated/pace.hpp"
#include "backend/gpu/simulated/runtime.hpp"
#include "backend/host_values.hpp"
#include "backend/random.hpp"

namespace plumbline::simulated {
namespace {

using Index = std::array<int64_t, 4>;

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<char>> attributes;

  template <typename Value>
  std::vector<Value> all(cudnnBackendAttributeName_t name) const {
    const std::vector<char>& bytes = attributes.at(name);
    std::vector<Value> values(bytes.size() / sizeof(Value));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }

  template <typename Value>
  Value one(cudnnBackendAttributeName_t name) const {
    require(attributes.at(name).size() == sizeof(Value), "an attribute has its own type");
    return all<Value>(name).front();
  }

  const Descriptor& linked(cudnnBackendAttributeName_t name) const {
    return *static_cast<const Descriptor*>(one<void*>(name));
  }
};

struct Tensor {
  explicit Tensor(const Descriptor& own)
      : id(own.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        sizes(own.one<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(own.one<Index>(CUDNN_ATTR_TENSOR_STRIDES)),
        is_virtual(own.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0),
        is_by_value(own.one<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0),
        values(offset({sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1}) + 1, NAN) {
    const std::map<cudnnDataType_t, DataType> types{{CUDNN_DATA_HALF, DataType::fp16},
                                                    {CUDNN_DATA_BFLOAT16, DataType::bf16},
                                                    {CUDNN_DATA_INT64, DataType::int64}};
    const auto found = types.find(own.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE));
    type = found != types.end() ? found->second : DataType::fp32;
  }

  int64_t offset(const Index& at) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
  }

  /// The element that stands for `at` in a tensor whose sizes are multiples of this one's.
  double& shared_by(Index at, const Index& larger) {
    for (int axis = 0; axis < 4; ++axis) {
      require(larger[axis] % sizes[axis] == 0, "sizes broadcast");
      at[axis] /= larger[axis] / sizes[axis];
    }
    return values[offset(at)];
  }

  template <typename Visit>
  void each(const Visit& visit) const {
    for (int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2] * sizes[3]; ++i) {
      visit(Index{i / sizes[3] / sizes[2] / sizes[1], i / sizes[3] / sizes[2] % sizes[1],
                  i / sizes[3] % sizes[2], i % sizes[3]});
    }
  }

  int64_t id;
  Index sizes;
  Index strides;
  bool is_virtual;
  bool is_by_value;
  DataType type;
  /// Laid out by the strides.
  std::vector<double> values;
};

double pointwise(const Descriptor& function, const Index& at, const std::array<double, 3>& inputs) {
  const auto [x, b, t] = inputs;
  switch (function.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE)) {
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_CMP_GE: return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_CMP_GT: return x > b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT: return t != 0 ? x : b;
    case CUDNN_POINTWISE_GEN_INDEX:
      return static_cast<double>(at[function.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS)]);
    case CUDNN_POINTWISE_IDENTITY: return x;
    default: return NAN;
  }
}

class Execution {
 public:
  explicit Execution(std::map<int64_t, void*> addresses) : addresses_(std::move(addresses)) {}

  void run(const Descriptor& operation) {
    operation_ = &operation;
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return multiply();
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce();
      case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR: return draw();
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: {
        const Tensor& x = input(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
        return produce(CUDNN_ATTR_OPERATION_RESHAPE_YDESC,
                       [&](const Tensor& y, const Index& at) { return x.values.at(y.offset(at)); });
      }
      default: return apply();
    }
  }

 private:
  Tensor& input(cudnnBackendAttributeName_t name) {
    const Descriptor& own = operation_->linked(name);
    const auto [entry, is_new] = tensors_.try_emplace(&own, own);
    Tensor& tensor = entry->second;
    if (is_new) {
      const void* data = address_of(tensor);
      tensor.each([&](const Index& at) {
        tensor.values[tensor.offset(at)] = load_value(data, tensor.type, tensor.offset(at));
      });
    }
    return tensor;
  }

  void* address_of(const Tensor& tensor) const {
    void* data = addresses_.at(tensor.id);
    require(tensor.is_by_value || (is_on_device(data, tensor.values.size() * element_bytes(tensor.type)) &&
                                   reinterpret_cast<uintptr_t>(data) % 16 == 0),
            "a tensor is aligned device memory");
    return data;
  }

  template <typename Element>
  void produce(cudnnBackendAttributeName_t name, const Element& element) {
    const Descriptor& own = operation_->linked(name);
    Tensor& y = tensors_.try_emplace(&own, own).first->second;
    void* data = y.is_virtual ? nullptr : address_of(y);
    y.each([&](const Index& at) {
      double rounded = 0;
      store_value(&rounded, y.type, 0, element(y, at));
      y.values[y.offset(at)] = load_value(&rounded, y.type, 0);
      if (data != nullptr) {
        store_value(data, y.type, y.offset(at), y.values[y.offset(at)]);
      }
    });
  }

  void multiply() {
    const Tensor& a = input(CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Tensor& b = input(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    require(a.sizes[3] == b.sizes[2], "a matmul's sizes agree");
    produce(CUDNN_ATTR_OPERATION_MATMUL_CDESC, [&](const Tensor&, const Index& at) {
      const int64_t shared_head = at[1] / (a.sizes[1] / b.sizes[1]);
      double sum = 0;
      for (int64_t i = 0; i < a.sizes[3]; ++i) {
        sum +=
            a.values[a.offset({at[0], at[1], at[2], i})] * b.values[b.offset({at[0], shared_head, i, at[3]})];
      }
      return sum;
    });
  }

  void reduce() {
    const Tensor& x = input(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    const bool adds =
        operation_->linked(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
            .one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
    Tensor totals(operation_->linked(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
    totals.values.assign(totals.values.size(), adds ? 0 : -HUGE_VAL);
    x.each([&](const Index& at) {
      double& total = totals.shared_by(at, x.sizes);
      total = adds ? total + x.values[x.offset(at)] : std::fmax(total, x.values[x.offset(at)]);
    });
    produce(CUDNN_ATTR_OPERATION_REDUCTION_YDESC,
            [&](const Tensor& y, const Index& at) { return totals.values[y.offset(at)]; });
  }

  void draw() {
    const double seed = input(CUDNN_ATTR_OPERATION_RNG_SEED).values[0] +
                        input(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC).values[0];
    const auto probability = operation_->linked(CUDNN_ATTR_OPERATION_RNG_DESC)
                                 .one<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
    produce(CUDNN_ATTR_OPERATION_RNG_YDESC, [&](const Tensor& y, const Index& at) {
      return random_uniform(random_bits(static_cast<int64_t>(seed / 2), y.offset(at))) < probability ? 1 : 0;
    });
  }

  void apply() {
    std::vector<Tensor*> inputs;
    for (const auto name : {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                            CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
      if (operation_->attributes.contains(name)) {
        inputs.push_back(&input(name));
      }
    }
    const Descriptor& function = operation_->linked(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    produce(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, [&](const Tensor& y, const Index& at) {
      std::array<double, 3> values{};
      for (size_t i = 0; i < inputs.size(); ++i) {
        values[i] = inputs[i]->shared_by(at, y.sizes);
      }
      return pointwise(function, at, values);
    });
  }

  std::map<int64_t, void*> addresses_;
  std::map<const Descriptor*, Tensor> tensors_;
  const Descriptor* operation_ = nullptr;
};

size_t size_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN: return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
    default: return 4;
  }
}

cudaStream_t cudnn_stream = nullptr;

}  // namespace
}  // namespace plumbline::simulated

using namespace plumbline::simulated;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): NVIDIA's.
size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t) { return "a simulated status"; }
void cudnnGetLastErrorString(char*, size_t) {}
cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(&cudnn_stream);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t stream) {
  cudnn_stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  const auto* bytes = static_cast<const char*>(values);
  static_cast<Descriptor*>(descriptor)->attributes[name].assign(bytes, bytes + count * size_of(type));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t wanted, int64_t* count,
                                       void* values) {
  *count = 1;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<int64_t*>(values) = 4096;
  } else if (wanted > 0) {
    // The one engine knows its graph.
    (*static_cast<Descriptor**>(values))->attributes = static_cast<Descriptor*>(descriptor)->attributes;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  const Descriptor& arguments = *static_cast<Descriptor*>(pack);
  require(is_on_device(arguments.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), 4096),
          "a plan gets its workspace");
  const auto data = arguments.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<int64_t, void*> addresses;
  for (const int64_t id : arguments.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)) {
    addresses.emplace(id, data.at(addresses.size()));
  }
  const auto operations = static_cast<Descriptor*>(plan)
                              ->linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                              .linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
                              .all<void*>(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  queue_work(cudnn_stream, [=] {
    spend_on_light_kernel();
    Execution execution(addresses);
    for (const void* operation : operations) {
      execution.run(*static_cast<const Descriptor*>(operation));
    }
  });
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
