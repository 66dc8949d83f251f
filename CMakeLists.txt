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

# One Cython process translates a whole package, since starting one takes longer than most modules.
function(add_extension_modules package_name)
  set(package pynvmlx/${package_name})
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${package}/*.pyx)
  file(GLOB includes CONFIGURE_DEPENDS ${package}/*.pxi)
  set(folder "${PROJECT_BINARY_DIR}/${package}")
  file(MAKE_DIRECTORY "${folder}")
  foreach(module IN LISTS modules)
    get_filename_component(name "${module}" NAME_WE)
    string(REPLACE "/" "_" target "${package}/${name}")
    list(APPEND translated "${folder}/${name}.cpp")
    Python_add_library(${target} MODULE WITH_SOABI "${folder}/${name}.cpp")
    add_dependencies(${target} cython_${package_name})
    target_link_libraries(${target} PRIVATE core)
    # Cython's code only converts arguments and calls the core. -O2 would make it no faster.
    target_compile_options(${target} PRIVATE -O1)
    target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
    set_target_properties(
      ${target} PROPERTIES
      OUTPUT_NAME "${name}" LIBRARY_OUTPUT_DIRECTORY "${folder}"
      INSTALL_RPATH "$ORIGIN/.." CXX_VISIBILITY_PRESET hidden)
    install(TARGETS ${target} LIBRARY DESTINATION "${package}")
  endforeach()
  add_custom_command(
    OUTPUT ${translated}
    COMMAND Python::Interpreter -m cython --cplus -3 $<$<BOOL:${PYNVMLX_WERROR}>:-Werror>
            -X auto_pickle=False,autotestdict=False,annotation_typing=False,embedsignature=False
            ${modules} -o "${folder}"
    DEPENDS ${modules} ${includes} ${declarations}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(cython_${package_name} DEPENDS ${translated})
endfunction()

file(GLOB_RECURSE declarations CONFIGURE_DEPENDS pynvmlx/*.pxd)
foreach(package_name nvml pynvml cupti _native)
  add_extension_modules(${package_name})
endforeach()
