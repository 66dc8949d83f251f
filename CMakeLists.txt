# Driven by setup.py, which finds NVIDIA's headers and passes the PYNVMLX_* variables.
cmake_minimum_required(VERSION 3.18...3.31)
project(pynvmlx LANGUAGES CXX)

option(PYNVMLX_WERROR "Treat warnings as errors" OFF)
set(PYNVMLX_SANITIZER "" CACHE STRING "Build only the core and its stress test, with -fsanitize=this")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Old drivers are served through functions that the headers call deprecated.
add_compile_options(-Wall -Wextra -Wno-deprecated-declarations)
if(PYNVMLX_WERROR)
  add_compile_options(-Werror)
endif()

find_package(Threads REQUIRED)

if(PYNVMLX_SANITIZER)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_compile_options(-fsanitize=${PYNVMLX_SANITIZER} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${PYNVMLX_SANITIZER})
  add_subdirectory(csrc)
  add_executable(stress tests/native/stress.cpp)
  target_link_libraries(stress PRIVATE core simulated_cuda)
  return()
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
add_subdirectory(csrc)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" pynvmlx/*.pyx)
file(GLOB_RECURSE declarations CONFIGURE_DEPENDS pynvmlx/*.pxd)
foreach(module IN LISTS modules)
  get_filename_component(name "${module}" NAME_WE)
  get_filename_component(package "${module}" DIRECTORY)
  string(REPLACE "/" "_" target "${package}/${name}")
  set(translated "${PROJECT_BINARY_DIR}/${target}.cpp")
  add_custom_command(
    OUTPUT "${translated}"
    COMMAND Python::Interpreter -m cython --cplus -3 $<$<BOOL:${PYNVMLX_WERROR}>:-Werror>
            -X auto_pickle=False,autotestdict=False,annotation_typing=False,embedsignature=False
            "${module}" -o "${translated}"
    DEPENDS "${module}" ${declarations}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMAND_EXPAND_LISTS VERBATIM)
  Python_add_library(${target} MODULE WITH_SOABI "${translated}")
  target_link_libraries(${target} PRIVATE core)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  set_target_properties(
    ${target} PROPERTIES
    OUTPUT_NAME "${name}" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${package}"
    INSTALL_RPATH "$ORIGIN/.." CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${target} LIBRARY DESTINATION "${package}")
endforeach()
