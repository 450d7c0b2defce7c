# Finds CUDA's headers, in a toolkit or in the wheels that scripts/setup.sh unpacks. Nothing is linked.
set(wheels "${PROJECT_SOURCE_DIR}/build/wheels/nvidia")
set(roots $ENV{CUDA_HOME} "${wheels}/cu13" "${wheels}/cudnn" /usr/local/cuda)
if(SKBUILD)
  # pip has put the wheels that pyproject.toml asks for on Python's path.
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE packages ERROR_QUIET)
  foreach(package IN LISTS packages)
    list(APPEND roots "${package}/cu13" "${package}/cudnn")
  endforeach()
endif()

function(require_cuda_13 result folder)
  file(STRINGS "${folder}/cuda.h" line REGEX "^#define CUDA_VERSION 13")
  if(NOT line OR NOT EXISTS "${folder}/nvrtc.h")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(CUDA_HEADERS cuda.h HINTS ${roots} PATH_SUFFIXES include VALIDATOR require_cuda_13)
if(NOT CUDA_HEADERS)
  message(FATAL_ERROR "CUDA 13's cuda.h and nvrtc.h were not found. Run scripts/setup.sh, or set CUDA_HOME.")
endif()
find_path(CUBLAS_HEADERS cublasLt.h HINTS "${CUDA_HEADERS}" ${roots} PATH_SUFFIXES include)
find_path(CUDNN_HEADERS cudnn_graph.h HINTS "${CUDA_HEADERS}" ${roots} PATH_SUFFIXES include)

# The libraries beside these headers are tried at run time, after the loader's own folders.
set(cuda_include_folders "")
set(cuda_library_folders "")
foreach(headers IN ITEMS "${CUDA_HEADERS}" "${CUBLAS_HEADERS}" "${CUDNN_HEADERS}")
  if(headers)
    cmake_path(GET headers PARENT_PATH root)
    list(APPEND cuda_include_folders "${headers}")
    list(APPEND cuda_library_folders "${root}/lib64" "${root}/lib")
  endif()
endforeach()
list(REMOVE_DUPLICATES cuda_library_folders)
list(JOIN cuda_library_folders ":" cuda_library_folders)
if(SKBUILD)
  set(cuda_library_folders "")  # a wheel's build folders are temporary, and anyone could make them again
endif()
