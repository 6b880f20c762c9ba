plumbline_layer(training
  SOURCES
    data_parallel.cpp
    exchange_plan.cpp
    flat_parameters.cpp
    modes.cpp
    optimizer.cpp
    layout_groups.cpp
    stage_blocks.cpp
    stage_link.cpp
    step_clock.cpp
    token_batches.cpp
    trainer.cpp
    training_command.cpp
    trial.cpp
    trial_record.cpp
    trial_request.cpp
  USES transformer planner
  LINKS plumbline_backend_cpu)
