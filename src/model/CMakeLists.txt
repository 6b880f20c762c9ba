# The catalogue is compiled in, so that `planner` is one file that can be copied to a login node.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS devices.json)
file(READ devices.json devices_json)
file(CONFIGURE OUTPUT devices_json.inc CONTENT "R\"json(@devices_json@)json\"\n" @ONLY)

plumbline_layer(model
  SOURCES
    catalogue.cpp
    catalogue_file.cpp
    cluster.cpp
    cluster_job.cpp
    fit/llama_cpp_architecture.cpp
    fit/llama_cpp_buffers.cpp
    fit/llama_cpp_model.cpp
    fit/llama_cpp_search.cpp
    fit/model_keys.cpp
    fit/ollama_estimate.cpp
    fit/ollama_sizes.cpp
    fit/projector.cpp
    memory/breakdown.cpp
    memory/fit.cpp
    memory/memory.cpp
    memory/remedies.cpp
    metis/metis_cost.cpp
    metis/metis_problem.cpp
    metis/metis_ranks.cpp
    metis/metis_search.cpp
    metis/metis_soundness.cpp
    metis/metis_space.cpp
    metis/metis_stage.cpp
    mixed/device_costs.cpp
    mixed/measured_layers.cpp
    mixed/mixed_plan.cpp
    mixed/mixed_search.cpp
    mixed/pools.cpp
    mixed/rest_table.cpp
    mixed/stage_search.cpp
    search/choices.cpp
    search/family.cpp
    search/floors.cpp
    search/leanest.cpp
    search/search.cpp
    search/shrink.cpp
    search/splits.cpp
    timing/calibration.cpp
    timing/catalogue_times.cpp
    timing/charges.cpp
    timing/collective_curve.cpp
    timing/collective_times.cpp
    timing/framework.cpp
    timing/kernel_family.cpp
    timing/kernel_times.cpp
    timing/link_model.cpp
    timing/neighbours.cpp
    timing/pipeline.cpp
    timing/pricer.cpp
    timing/step_model.cpp
    timing/step_time.cpp
    timing/trial_forecast.cpp
    timing/row_choice.cpp
  USES formats)
target_include_directories(plumbline_model PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
