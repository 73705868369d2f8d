# cmake -S examples/cmake -B target/cpp && cmake --build target/cpp
#
# It builds what the machine allows: `sort` needs nvcc, and `uvector` needs RMM 26.10 too.
cmake_minimum_required(VERSION 3.24)
project(cuslab_examples LANGUAGES C)

# In a project of your own, name your copy of cuslab, or use FetchContent.
add_subdirectory(../.. cuslab)

add_executable(quick_start quick_start.c)
target_link_libraries(quick_start PRIVATE cuslab::static)

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA compiler: leaving out sort and uvector")
  return()
endif()
enable_language(CXX CUDA)

add_executable(sort sort.cu)
target_compile_features(sort PRIVATE cuda_std_17)
target_link_libraries(sort PRIVATE cuslab::shared)

find_package(rmm 26.10 QUIET)
if(NOT rmm_FOUND)
  message(STATUS "No RMM in CMAKE_PREFIX_PATH: leaving out uvector")
  return()
endif()
add_executable(uvector uvector.cu)
target_compile_features(uvector PRIVATE cuda_std_20)
target_link_libraries(uvector PRIVATE cuslab::shared rmm::rmm)
