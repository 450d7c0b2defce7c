# Installs a relocatable folder. It carries every library that it needs but those of any Linux system.
install(TARGETS ${installed} RUNTIME_DEPENDENCY_SET needed RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(RUNTIME_DEPENDENCY_SET needed DESTINATION lib
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
install(DIRECTORY include workloads docs DESTINATION .)
install(FILES README.md DESTINATION .)
