# embed(OUTPUT FUNCTION ROOT:GLOB...) makes the C++ file OUTPUT, whose FUNCTION lists the text of the matching files.
# Each is named by its path under its ROOT. The build runs this same file as a script to write it.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(embed output function)
    set(names "")
    set(paths "")
    foreach(pattern IN LISTS ARGN)
      string(REGEX MATCH "^(.*):(.*)$" pattern "${pattern}")
      cmake_path(ABSOLUTE_PATH CMAKE_MATCH_1 BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE root)
      file(GLOB found LIST_DIRECTORIES false RELATIVE "${root}" CONFIGURE_DEPENDS "${root}/${CMAKE_MATCH_2}")
      list(APPEND names ${found})
      list(TRANSFORM found PREPEND "${root}/")
      list(APPEND paths ${found})
    endforeach()
    list(JOIN names "|" joined_names)
    list(JOIN paths "|" joined_paths)
    add_custom_command(
      OUTPUT ${output}
      COMMAND "${CMAKE_COMMAND}" "-DNAMES=${joined_names}" "-DPATHS=${joined_paths}" -DOUTPUT=${output}
              -DFUNCTION=${function} -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
      DEPENDS ${paths} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
      VERBATIM)
  endfunction()
  return()
endif()

string(REPLACE "|" ";" names "${NAMES}")
string(REPLACE "|" ";" paths "${PATHS}")
set(entries "")
foreach(name path IN ZIP_LISTS names paths)
  file(READ "${path}" text)
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"sv},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"jit/sources.hpp\"

using namespace std::string_view_literals;

namespace ws {
std::span<const EmbeddedFile> ${FUNCTION}() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
}
")
