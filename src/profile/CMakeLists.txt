# Only rank 0 writes, and the planner must not link MPI.
set(HDF5_PREFER_PARALLEL OFF)
find_package(HDF5 1.10.2 REQUIRED COMPONENTS C)

plumbline_layer(profile USES frameworks LINKS HDF5::HDF5 Threads::Threads)
