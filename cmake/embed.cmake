# Writes OUTPUT, a C++ file that holds the text of FILES (separated by |), each named by its path under kernels/ or src/.
string(REPLACE "|" ";" files "${FILES}")
set(entries "")
foreach(file IN LISTS files)
  file(READ "${ROOT}/${file}" text)
  string(REGEX REPLACE "^(kernels|src)/(.*)" "\\2" name "${file}")
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"jit/sources.hpp\"

std::span<const ws::EmbeddedFile> ws::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
