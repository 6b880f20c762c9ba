#include "backend/mpi/host_arithmetic.hpp"
#include "backend/mpi/mpi_support.hpp"
#include "core/error.hpp"

namespace plumbline::inline backend {
namespace {

// The signature is MPI's.
template <DataType Type, Reduction How>
void reduce_for_mpi(void* input, void* result, int* count, MPI_Datatype* /*type*/) {
  reduce_halves(Type, How, input, result, *count);
}

template <DataType Type, Reduction How>
MPI_Op own_operator() {
  static MPI_Op created = [] {
    MPI_Op handle = MPI_OP_NULL;
    check_mpi(MPI_Op_create(reduce_for_mpi<Type, How>, 1, &handle));
    return handle;
  }();
  return created;
}

template <Reduction How>
MPI_Op operator_for(DataType type, MPI_Op built_in) {
  switch (type) {
    case DataType::bf16: return own_operator<DataType::bf16, How>();
    case DataType::fp16: return own_operator<DataType::fp16, How>();
    case DataType::fp8: throw Unsupported("MPI cannot reduce fp8");
    default: return built_in;
  }
}

}  // namespace

MPI_Op operator_of(const Collective& collective) {
  switch (collective.reduction) {
    case Reduction::max: return operator_for<Reduction::max>(collective.type, MPI_MAX);
    case Reduction::min: return operator_for<Reduction::min>(collective.type, MPI_MIN);
    case Reduction::prod: return operator_for<Reduction::prod>(collective.type, MPI_PROD);
    default: return operator_for<Reduction::sum>(collective.type, MPI_SUM);
  }
}

MPI_Datatype datatype_of(DataType type) {
  switch (type) {
    case DataType::fp64: return MPI_DOUBLE;
    case DataType::fp32:
    case DataType::tf32: return MPI_FLOAT;
    case DataType::fp16:
    case DataType::bf16: return MPI_UINT16_T;
    case DataType::int64: return MPI_INT64_T;
    case DataType::int32: return MPI_INT32_T;
    default: return MPI_UINT8_T;
  }
}

}  // namespace plumbline::inline backend
