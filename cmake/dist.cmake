# Installs a relocatable folder. Beside the usual files, the component `bundled` has the tests, the workloads, and
# every library that they need but those of any Linux system.
include(CMakePackageConfigHelpers)

install(TARGETS warpsmith EXPORT warpsmith LIBRARY DESTINATION lib)
install(TARGETS warpsmith_cli RUNTIME DESTINATION bin)
install(DIRECTORY include/ DESTINATION include)
install(DIRECTORY docs/ DESTINATION share/doc/warpsmith)
install(DIRECTORY workloads DESTINATION share/warpsmith)
install(EXPORT warpsmith NAMESPACE warpsmith:: FILE warpsmithConfig.cmake DESTINATION lib/cmake/warpsmith)
write_basic_package_version_file(warpsmithConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
file(CONFIGURE OUTPUT warpsmith.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..

Name: warpsmith
Description: GPU kernels for GEMM, convolution and pooling
Version: @PROJECT_VERSION@
Cflags: -I${prefix}/include
Libs: -L${prefix}/lib -lwarpsmith
]])
install(FILES "${PROJECT_BINARY_DIR}/warpsmithConfigVersion.cmake" DESTINATION lib/cmake/warpsmith)
install(FILES "${PROJECT_BINARY_DIR}/warpsmith.pc" DESTINATION lib/pkgconfig)

set(bundled COMPONENT bundled EXCLUDE_FROM_ALL)
install(TARGETS ${installed} RUNTIME_DEPENDENCY_SET needed RUNTIME DESTINATION bin ${bundled} LIBRARY DESTINATION lib ${bundled})
install(RUNTIME_DEPENDENCY_SET needed DESTINATION lib ${bundled}
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
install_licences(share/doc/warpsmith/licences ${bundled})
