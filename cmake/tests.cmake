enable_testing()
find_package(GTest REQUIRED CONFIG)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

embed(test_files.cpp test_files tests/kernels/* tests/data/*)
file(GLOB test_sources CONFIGURE_DEPENDS tests/*.cpp)
add_executable(warpsmith_tests ${test_sources} test_files.cpp)
target_include_directories(warpsmith_tests PRIVATE tests)
target_compile_definitions(warpsmith_tests PRIVATE "WS_SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\"")
# Optimising the tests' templates would double the build for nothing.
target_compile_options(warpsmith_tests PRIVATE -O0)
target_link_libraries(warpsmith_tests PRIVATE warpsmith warpsmith_commands GTest::gmock rapidcheck SQLite::SQLite3)
add_dependencies(warpsmith_tests warpsmith_cli)
gtest_discover_tests(warpsmith_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 900)
list(APPEND installed warpsmith_tests)

add_executable(example_linear examples/linear.cpp)
target_link_libraries(example_linear PRIVATE warpsmith::warpsmith)
add_test(NAME Example.Linear COMMAND example_linear)
set_tests_properties(Example.Linear PROPERTIES
  ENVIRONMENT "WARPSMITH_HOME=${PROJECT_BINARY_DIR}/example-home"
  PASS_REGULAR_EXPRESSION "y = ..0, 0., .0, 5...*gives the same")
