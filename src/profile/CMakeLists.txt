# Only rank 0 writes, and the planner must not link MPI.
set(HDF5_PREFER_PARALLEL OFF)
find_package(HDF5 1.10.2 REQUIRED COMPONENTS C)

plumbline_layer(profile
  SOURCES disk.cpp hdf5_image.cpp hdf5_values.cpp keys.cpp lock.cpp profile_image.cpp results.cpp
          collective_results.cpp kernel_results.cpp result_columns.cpp roofline.cpp
          run_codec.cpp side_files.cpp store.cpp trained_report.cpp trained_steps.cpp utf8.cpp run_conflict.cpp
  USES workload
  LINKS HDF5::HDF5 Threads::Threads)
