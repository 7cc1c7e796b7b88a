cmake_minimum_required(VERSION 3.20)
project(cubes LANGUAGES C CXX)

find_program(BATCHJIT batchjit REQUIRED)
set(out "${CMAKE_CURRENT_BINARY_DIR}/kernels")

# The depfile lists the manifest, the sources and their headers. The C files are byproducts, since
# batchjit rewrites them only when they change.
add_custom_command(
  OUTPUT "${out}/index.json"
  BYPRODUCTS "${out}/powers.c" "${out}/powers.h"
  COMMAND "${BATCHJIT}" build "${CMAKE_CURRENT_SOURCE_DIR}" --out "${out}" --depfile "${out}.d"
  DEPFILE "${out}.d"
  COMMENT "Building CUDA kernels"
  VERBATIM)
add_custom_target(cuda_kernels DEPENDS "${out}/index.json")

add_executable(cubes main.cpp "${out}/powers.c")
add_dependencies(cubes cuda_kernels)
target_compile_features(cubes PRIVATE cxx_std_11)
target_include_directories(cubes PRIVATE "${out}")
target_link_libraries(cubes PRIVATE ${CMAKE_DL_LIBS})
