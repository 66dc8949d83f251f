# The core, which needs no Python, and the simulated NVIDIA libraries.

set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
string(REPLACE "\\" "\\\\" PYNVMLX_LIBRARY_HINTS "${PYNVMLX_LIBRARY_HINTS}")
string(REPLACE "\"" "\\\"" PYNVMLX_LIBRARY_HINTS "${PYNVMLX_LIBRARY_HINTS}")
configure_file(build_config.h.in "${generated}/build_config.h" @ONLY)
add_custom_command(
  OUTPUT "${generated}/rows.h"
  COMMAND Python::Interpreter -B "${PROJECT_SOURCE_DIR}/build_tools/row_structs.py"
          "${PROJECT_SOURCE_DIR}/pynvmlx/_model/schema.py" "${generated}/rows.h"
  DEPENDS "${PROJECT_SOURCE_DIR}/build_tools/row_structs.py"
          "${PROJECT_SOURCE_DIR}/pynvmlx/_model/schema.py"
  VERBATIM)
add_custom_command(
  OUTPUT "${generated}/secret_patterns.h"
  COMMAND Python::Interpreter -B "${PROJECT_SOURCE_DIR}/build_tools/secret_patterns.py"
          "${PROJECT_SOURCE_DIR}/pynvmlx/_base/secrets.py" "${generated}/secret_patterns.h"
  DEPENDS "${PROJECT_SOURCE_DIR}/build_tools/secret_patterns.py"
          "${PROJECT_SOURCE_DIR}/pynvmlx/_base/secrets.py"
  VERBATIM)

string(REPLACE ":" ";" cuda_include_dirs "${PYNVMLX_CUDA_INCLUDE_DIRS}")
unset(nvml_header CACHE)
find_file(nvml_header nvml.h HINTS ${cuda_include_dirs} REQUIRED)
add_custom_command(
  OUTPUT "${generated}/nvml_functions.h" "${generated}/nvml_constants.h"
         "${generated}/nvml_simulated.inc" "${generated}/_constants.pyi" "${generated}/_header.pyi"
  COMMAND Python::Interpreter -B -m build_tools.nvml_sources "${nvml_header}" "${generated}"
  DEPENDS "${nvml_header}" "${PROJECT_SOURCE_DIR}/build_tools/nvml_header.py"
          "${PROJECT_SOURCE_DIR}/build_tools/nvml_sources.py"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  VERBATIM)
add_custom_target(nvml_lists DEPENDS "${generated}/nvml_functions.h")
install(FILES "${generated}/_constants.pyi" DESTINATION pynvmlx/nvml)
install(FILES "${generated}/_header.pyi" DESTINATION pynvmlx/pynvml)

add_library(headers INTERFACE)
add_dependencies(headers nvml_lists)
target_include_directories(headers INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}" "${generated}")
target_include_directories(headers SYSTEM INTERFACE ${cuda_include_dirs})
target_link_libraries(headers INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 9)
  target_link_libraries(headers INTERFACE stdc++fs)
  # A later libstdc++ has the same symbols with another layout, and must not replace these.
  target_link_options(headers INTERFACE -Wl,--exclude-libs,libstdc++fs.a)
endif()

file(GLOB core_sources CONFIGURE_DEPENDS
     base/*.cpp discovery/*.cpp drivers/*.cpp hooks/*.cpp perfmon/*.cpp recording/*.cpp
     sampling/*.cpp stacks/*.cpp storage/*.cpp tracing/*/*.cpp)
add_library(core SHARED ${core_sources} "${generated}/rows.h" "${generated}/secret_patterns.h")
# Each folder is compiled as one unit, because most of a file's time goes into the same templates.
# So two files of one folder must not give the same name to something private.
set_target_properties(core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS core_sources)
  get_filename_component(folder "${source}" DIRECTORY)
  get_filename_component(folder "${folder}" NAME)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_link_libraries(core PUBLIC headers)
target_compile_options(core PRIVATE -fno-semantic-interposition)
# NVTX and CUPTI keep pointers into the core, so it is never unloaded.
target_link_options(core PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic-functions)
# The version in its name keeps the loader from mixing the cores of two releases.
set_target_properties(core PROPERTIES OUTPUT_NAME "pynvmlx-${PYNVMLX_VERSION}")
install(TARGETS core LIBRARY DESTINATION pynvmlx)

# At run time the core loads the layout library of the interpreter that it runs in.
if(TARGET Python::Module)
  add_library(cpython_layout MODULE stacks/cpython/layout.cpp)
  target_include_directories(cpython_layout SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
  set_target_properties(
    cpython_layout PROPERTIES CXX_VISIBILITY_PRESET hidden
    OUTPUT_NAME "pynvmlx-cpython-${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
  install(TARGETS cpython_layout LIBRARY DESTINATION pynvmlx)
endif()

add_library(simulation_script OBJECT simulated/script.cpp)
target_link_libraries(simulation_script PUBLIC headers)
set_target_properties(simulation_script PROPERTIES CXX_VISIBILITY_PRESET hidden)

function(add_simulated_library name major)
  add_library(simulated_${name} SHARED ${ARGN})
  target_link_libraries(simulated_${name} PRIVATE simulation_script)
  target_compile_options(simulated_${name} PRIVATE -O1)
  target_link_options(simulated_${name} PRIVATE -Wl,-Bsymbolic-functions)
  set_target_properties(
    simulated_${name} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX ".so.${major}" CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/simulated")
  install(TARGETS simulated_${name} LIBRARY DESTINATION pynvmlx/_simulated)
endfunction()

file(GLOB simulated_nvml_sources CONFIGURE_DEPENDS simulated/nvml/*.cpp)
add_simulated_library(nvidia-ml 1 ${simulated_nvml_sources})
set_target_properties(simulated_nvidia-ml PROPERTIES UNITY_BUILD ON)
# This file is long and only passes arguments on, so optimising it gains nothing.
set_source_files_properties(simulated/nvml/exports.cpp PROPERTIES COMPILE_OPTIONS -O0)
add_simulated_library(cuda 1 simulated/cuda.cpp)
add_simulated_library(cupti 13 simulated/cupti.cpp simulated/activity_buffers.cpp
                      simulated/pm_sampling.cpp simulated/pc_sampling.cpp)
