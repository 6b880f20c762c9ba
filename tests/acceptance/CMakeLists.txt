add_library(faulty_nvml SHARED faulty_nvml.cpp)
set_target_properties(faulty_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY nvml)
# clusterbench as tests/apps runs it to slow one node's GEMMs or spoil their results.
set(prepare_gemm _ZN9plumbline3cpu7prepareERKNS_8workload4GemmENS0_4TeamE)
add_executable(faulty_clusterbench ${PROJECT_SOURCE_DIR}/src/apps/clusterbench.cpp faulty_gemms.cpp)
target_compile_definitions(faulty_clusterbench PRIVATE PREPARE_GEMM="${prepare_gemm}")
target_link_libraries(faulty_clusterbench PRIVATE plumbline_clusterbench)
target_link_options(faulty_clusterbench PRIVATE LINKER:--wrap=${prepare_gemm})

plumbline_unit_test(acceptance_test
  SOURCES judgement_test.cpp links_test.cpp readers_test.cpp standards_test.cpp steadiness_test.cpp
  LINKS plumbline_acceptance plumbline_backend_gpu)
target_compile_definitions(acceptance_test PRIVATE FAULTY_NVML="$<TARGET_FILE:faulty_nvml>")
add_dependencies(acceptance_test faulty_nvml)

# benchmarks/accept_simulated.py builds this for SimGrid. Here it also gets a compile command, for the linter.
add_executable(accept_simulated EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/benchmarks/accept_simulated.cpp)
target_link_libraries(accept_simulated PRIVATE plumbline_acceptance MPI::MPI_CXX)
