# embed(OUTPUT FUNCTION GLOB...) makes the C++ file OUTPUT, whose FUNCTION lists the text of the matching files.
# Each is named by its path less the first folder. The build runs this same file as a script to write it.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(embed output function)
    file(GLOB_RECURSE files RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS ${ARGN})
    list(JOIN files "|" joined)
    add_custom_command(
      OUTPUT ${output}
      COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DFILES=${joined}" -DOUTPUT=${output}
              -DFUNCTION=${function} -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
      DEPENDS ${files} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
      VERBATIM)
  endfunction()
  return()
endif()

string(REPLACE "|" ";" files "${FILES}")
set(entries "")
foreach(file IN LISTS files)
  file(READ "${ROOT}/${file}" text)
  string(REGEX REPLACE "^[a-z]+/(.*)" "\\1" name "${file}")
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"jit/sources.hpp\"

namespace ws {
std::span<const EmbeddedFile> ${FUNCTION}() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
}
")
