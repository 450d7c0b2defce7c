cmake_minimum_required(VERSION 3.25)
project(warpsmith VERSION 0.1.0 LANGUAGES C CXX)

option(WARPSMITH_TESTS "Build the tests and the example" ${PROJECT_IS_TOP_LEVEL})
option(WARPSMITH_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${WARPSMITH_WERROR})
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()
# Aggregates are filled in part on purpose: their fields have defaults.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

include(cmake/cuda.cmake)
find_package(fmt REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(Boost REQUIRED COMPONENTS context CONFIG)
find_package(Threads REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_path(XXHASH_HEADERS xxhash.h REQUIRED)

file(GLOB_RECURSE device_code RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS
     kernels/*.cuh kernels/*.hpp src/device/emulator/*.cuh src/device/emulator/machine.hpp)
list(JOIN device_code "|" device_code_list)
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DFILES=${device_code_list}" -DOUTPUT=embedded.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
  DEPENDS ${device_code} cmake/embed.cmake
  VERBATIM)

# All but the public entry points. The command and the tests link this directly.
file(GLOB_RECURSE internal_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER internal_sources EXCLUDE REGEX "/src/api/public/")
add_library(warpsmith_internal STATIC ${internal_sources} embedded.cpp)
target_include_directories(warpsmith_internal PUBLIC include src kernels)
target_include_directories(warpsmith_internal SYSTEM PUBLIC ${cuda_include_folders} PRIVATE "${XXHASH_HEADERS}")
target_link_libraries(warpsmith_internal
  PUBLIC fmt::fmt
  PRIVATE SQLite::SQLite3 Boost::context Threads::Threads "${CSV_LIBRARY}" ${CMAKE_DL_LIBS})
set_source_files_properties(src/core/shared_library.cpp PROPERTIES
  COMPILE_DEFINITIONS "WS_CUDA_LIBRARY_FOLDERS=\"${cuda_library_folders}\"")
if(CUBLAS_HEADERS)
  set_source_files_properties(src/measure/peers/cublas.cpp PROPERTIES COMPILE_DEFINITIONS WS_HAS_CUBLAS)
endif()
if(CUDNN_HEADERS)
  set_source_files_properties(src/measure/peers/cudnn.cpp PROPERTIES COMPILE_DEFINITIONS WS_HAS_CUDNN)
endif()

file(GLOB public_sources CONFIGURE_DEPENDS src/api/public/*.cpp)
add_library(warpsmith SHARED ${public_sources})
add_library(warpsmith::warpsmith ALIAS warpsmith)
target_compile_features(warpsmith PUBLIC cxx_std_20)
target_include_directories(warpsmith PUBLIC include)
target_link_libraries(warpsmith PRIVATE warpsmith_internal)
set_target_properties(warpsmith PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(warpsmith_commands STATIC ${cli_sources})
target_include_directories(warpsmith_commands PUBLIC cli)
target_link_libraries(warpsmith_commands PUBLIC warpsmith_internal nlohmann_json::nlohmann_json)
add_executable(warpsmith_cli cli/main.cpp)
target_link_libraries(warpsmith_cli PRIVATE warpsmith_commands CLI11::CLI11)
set_target_properties(warpsmith_cli PROPERTIES OUTPUT_NAME warpsmith)
set_source_files_properties(cli/main.cpp src/api/public/plan.cpp PROPERTIES
  COMPILE_DEFINITIONS "WS_VERSION=\"${PROJECT_VERSION}\"")

set(installed warpsmith warpsmith_cli)
#TESTS
include(cmake/dist.cmake)
