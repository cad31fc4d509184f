// One small project for each toolchain. Each check passes only while every 41 in the project's files is unchanged, and
// each build omits a dependency, as real builds do.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";

export interface ToolchainProject {
  name: string;
  files: Record<string, string>;
  setup?: string;
  checks: string;
  /** Files whose addition breaks a fresh build, mostly by shadowing another file. */
  additions: Record<string, string>;
  /** Shell commands that break a fresh build, but not an incremental one. */
  regressions: string[];
  /** The default number of generated edits, which depends on the cost of a cold build. */
  editCount: number;
}

const rustupHome = process.env.RUSTUP_HOME ?? path.join(os.homedir(), ".rustup");
/** A test project has its own HOME, in which rustup finds no toolchain. */
export const RUST_SANDBOX = fs.existsSync(rustupHome) ? { env: `RUSTUP_HOME=${rustupHome}`, read: rustupHome } : {};

export const TOOLCHAIN_PROJECTS: ToolchainProject[] = [
  {
    name: "Make",
    files: {
      ".gitignore": "*.o\n/gen\n/app\n/table.h\n",
      Makefile: [
        "CPPFLAGS = -Iinclude",
        "run: app\n\t./app",
        "app: main.o value.o\n\t$(CC) -o $@ $^",
        "main.o: | table.h",
        "table.h: gen\n\t./gen > $@",
        "gen: gen.o\n\t$(CC) -o $@ $^\n",
      ].join("\n"),
      "gen.c": 'int puts(const char *);\nint main(void) { puts("#define TABLE 41"); }\n',
      "main.c": '#include "table.h"\nint value(void);\nint main(void) { return TABLE + value() != 164; }\n',
      "value.c": '#include "value.h"\nint value(void) { return 41 + VALUE +\n#include "data.md"\n; }\n',
      "include/value.h": "#define VALUE 41\n",
      "data.md": "41\n",
    },
    checks: "make -s",
    additions: { "value.h": "#define VALUE 0" },
    regressions: ["sed -i s/41/42/ gen.c", "mv data.md other.md", "rm value.c", "sed -i s/table.h/other.h/ Makefile"],
    editCount: 5,
  },
  {
    name: "CMake",
    files: {
      ".gitignore": "/build\n",
      "CMakeLists.txt": [
        "cmake_minimum_required(VERSION 3.20)",
        "project(app C)",
        "include(CheckSymbolExists)",
        'check_symbol_exists(API_41 "${CMAKE_SOURCE_DIR}/api.h" HAS_API)',
        "configure_file(config.h.in config.h)",
        "file(GLOB SOURCES *.c)",
        "add_executable(app ${SOURCES})",
        "target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})\n",
      ].join("\n"),
      "api.h": "#define API_41 1\n",
      "config.h.in": "#cmakedefine01 HAS_API\n#define VALUE 41\n",
      "main.c": '#include "config.h"\nint main(void) { return !HAS_API || VALUE != 41; }\n',
    },
    checks: "cmake -B build && cmake --build build && build/app",
    additions: { "config.h": "#error shadowed", "extra.c": "#error globbed" },
    regressions: ["sed -i s/41/42/ api.h", "sed -i 's/ config.h)/ other.h)/' CMakeLists.txt"],
    editCount: 2,
  },
  {
    name: "Cargo",
    files: {
      ".gitignore": "/target\n/Cargo.lock\n",
      "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
      "build.rs": `fn main() {
        println!("cargo:rerun-if-changed=build.rs");
        std::fs::copy("gen/table.rs", std::env::var("OUT_DIR").unwrap() + "/table.rs").unwrap();
      }\n`,
      "gen/table.rs": "const TABLE: usize = 41;\n",
      "src/lib.rs": `mod value;
        include!(concat!(env!("OUT_DIR"), "/table.rs"));
        const _: () = assert!(TABLE + value::VALUE == 82 && include_bytes!("../data.md")[1] == b'1');\n`,
      "src/value.rs": "pub const VALUE: usize = 41;\n",
      "data.md": "41\n",
    },
    checks: "cargo check -q",
    additions: { "src/value/mod.rs": "", "src/bin/extra.rs": "invalid" },
    regressions: ["sed -i s/41/42/ gen/table.rs"],
    editCount: 2,
  },
  {
    name: "Go",
    files: {
      "go.mod": "module app\n\ngo 1.19\n",
      "lib/lib.go": 'package lib\n\n// #include "../include/value.h"\nimport "C"\n\nvar _ [41]int = [C.VALUE]int{}\n',
      "include/value.h": "#define VALUE 41\n",
    },
    // Without optimisation, the standard library compiles faster.
    checks: "CGO_CFLAGS=-O0 go build -gcflags='all=-N -l -dwarf=false' ./lib",
    additions: { "lib/extra.c": "#error compiled" },
    regressions: ["sed -i s/41/42/ include/value.h"],
    editCount: 1,
  },
  {
    name: "Python",
    files: {
      ".gitignore": "__pycache__\n_version.py\n",
      "main.py": 'import meta._version, pkg.value\nassert pkg.value.VALUE + int(open("data.txt").read()) == 82\n',
      "pkg/value.py": "VALUE = 41\n",
      "meta/README.md": "Setup writes _version.py here.\n",
      "gen.sh": "echo 'assert 41 == 40 + 1' > meta/_version.py\n",
      "data.txt": "41\n",
    },
    setup: "sh gen.sh",
    checks: "python3 -S main.py",
    additions: { "pkg.py": "", "pkg/__init__.py": "raise SystemExit(1)" },
    regressions: ["rm -r meta"],
    editCount: 5,
  },
];
