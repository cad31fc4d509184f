import { describe, expect, test } from "@jest/globals";
import { createFullFilePatch } from "../../../src/patch/full-file-patch.ts";
import { parseGitPatch } from "../../../src/patch/parse.ts";
import { resolveCheckCommands } from "../../../src/verify/proof/check-commands.ts";
import { splitPatch } from "../../../src/verify/proof/split-patch.ts";
import { analyzeFileUsage } from "../../../src/verify/proof/usage/file-usage.ts";
import { useProjects } from "../../support/project.ts";
import { computeVerdict } from "./verdict.ts";

const createProject = useProjects();
type Tree = Record<string, string>;

/** Classifies an edit to `file` that replaces its first "4" with "5". */
async function classifyEdit(tree: Tree, check: string, file: string) {
  const text = tree[file] ?? "";
  const [from, to] = [text.split("\n"), text.replace("4", "5").split("\n")];
  const line = from.findIndex((value, index) => value !== to[index]);
  const header = createFullFilePatch(file, "a\n", "b\n", "100644").replace(/^@@[\s\S]*/m, "");
  const parts = parseGitPatch(Buffer.from(`${header}@@ -${line + 1} +${line + 1} @@\n-${from[line]}\n+${to[line]}\n`));
  const read = async (names: string[]) => new Map(Object.entries(tree).filter(([name]) => names.includes(name)));
  const listing = Object.keys(tree)
    .sort()
    .map((name) => `H 100644 0 0\t${name}\0`);
  const commands = await resolveCheckCommands({ checks: [check], cwd: "" } as any, [file], read);
  const usage = await analyzeFileUsage(parts, commands, listing.join(""), read);
  const [{ role, unknownReason, mayBeCode }] = (await splitPatch(parts, commands, usage, read)) as [any];
  if (unknownReason || mayBeCode) return "unknown";
  return role === "code" ? "production" : "test";
}

const NODE_IMPORTS = 'import assert from "node:assert";\nimport test from "node:test";\n';

/** Each project lists the expected class of its files. */
const PROJECTS: [name: string, check: string, files: [string, "production" | "unknown" | "test", string][]][] = [
  [
    "JavaScript",
    "node --test",
    [
      ["package.json", "unknown", '{\n  "config": {\n    "tolerance": 4\n  }\n}\n'],
      [
        "src/price.js",
        "production",
        'import rates from "../data/rates.json";\nimport "./spec/lexer.js";\nconst load = (id) => read("templates/" + id);\nexport const net = (a) => a / 4;\n',
      ],
      ["src/tax.js", "production", "export const vat = (a) => a / 4;\n"],
      ["src/spec/lexer.js", "production", "export const lex = () => 4;\n"],
      ["src/plugins/round.js", "production", "export default () => 4;\n"],
      ["data/rates.json", "production", "[4]\n"],
      ["templates/mail/a.html", "production", "4\n"],
      [
        "src/near.js",
        "unknown",
        "export const near = (a, b) => Math.abs(a - b) < 4 * MARGIN;\nimport './margin.js';\n",
      ],
      ["src/margin.js", "unknown", "globalThis.MARGIN = 4;\n"],
      ["src/table.js", "unknown", "export const ROWS = [[150, 4]];\n"],
      ["src/driver.js", "unknown", 'import { net } from "./price.js";\nexport const run = (a) => net(a) + 4;\n'],
      ["data/totals.json", "unknown", "[4]\n"],
      ["samples/a.out", "unknown", "4\n"],
      ["tools/update.js", "unknown", 'write("data/totals.json", 4);\n'],
      ["qa/flow.js", "test", `${NODE_IMPORTS}test("flow", () => assert(4));\n`],
      [
        "test/price.test.js",
        "test",
        `${NODE_IMPORTS}import { net } from "../src/price.js";
import { vat } from "../src/tax.js";
import { near } from "../src/near.js";
import { ROWS } from "../src/table.js";
import { run } from "../src/driver.js";
test("is near", () => assert(near(net(4), read("../data/totals.json"))));
test("rows", () => ROWS.forEach(([a, b]) => assert.equal(run(a), b)));
test("samples", () => list("samples").forEach((name) => assert(net(name))));
test("charges", () => assert.equal(vat(8), 2));
`,
      ],
    ],
  ],
  [
    "Python",
    "pytest",
    [
      ["pyproject.toml", "production", '[project]\ndependencies = [\n  "pytest-mock>=4",\n]\n'],
      ["shop/__init__.py", "production", "from .test import Client\nVERSION = 4\n"],
      [
        "shop/price.py",
        "production",
        "from . import rules\nfrom shop.testing import clock\ndef net(a):\n    return a / 4\n",
      ],
      ["shop/rules.py", "unknown", "TOLERANCE = 4\ndef limit():\n    return 1\n"],
      ["shop/test.py", "production", "class Client:\n    port = 4\n"],
      ["shop/testing/clock.py", "production", "def now():\n    return 4\n"],
      ["shop/_compare.py", "unknown", "def same(a, b):\n    return abs(a - b) < 4\n"],
      ["shop/hooks.py", "unknown", "def pytest_collection_modifyitems(items):\n    del items[4:]\n"],
      ["conftest.py", "test", 'pytest_plugins = ["shop.hooks"]\nRETRIES = 4\n'],
      ["other/fixtures/clock.py", "unknown", "def now():\n    return 4\n"],
      ["tests/helpers.py", "test", "def make():\n    return 4\n"],
      [
        "tests/test_price.py",
        "test",
        "from shop import price, rules\nfrom shop._compare import same\nfrom helpers import make\n\ndef test_total():\n    assert same(price.net(make()), 4 + rules.TOLERANCE)\n",
      ],
    ],
  ],
  [
    "private Python modules",
    "pytest",
    [
      ["shop/__init__.py", "production", "from .cart import Cart\nfrom . import money, tax\nVERSION = 4\n"],
      ["shop/money.py", "unknown", "def _shorten(a):\n    return round(a, 4)\n"],
      ["shop/tax.py", "production", "def _rate():\n    return 4\ndef vat(a):\n    return a * _rate()\n"],
      [
        "tests/test_total.py",
        "test",
        "from shop import money, tax\ndef test_a():\n    assert money._shorten(tax.vat(4)) == 4 * tax._rate()\n",
      ],
      ["shop/cart.py", "production", 'class Cart:\n    size = 4\n    backend = "_lazy"\n'],
      ["shop/_model.py", "unknown", "def simulate(a):\n    return a / 4\n"],
      ["shop/_lazy.py", "production", "def load(a):\n    return a / 4\n"],
      ["shop/_units.py", "production", "def convert(a):\n    return a / 4\n"],
      ["shop/extra.py", "production", "def render(a):\n    return a / 4\n"],
      ...["_model.simulate", "_lazy.load", "extra.render"].map((name): [string, "test", string] => {
        const [module, functionName] = name.split(".");
        const imports = `from shop import Cart\nfrom shop.${module} import ${functionName}\n`;
        return [
          `tests/test_${module}.py`,
          "test",
          `${imports}def test_a():\n    assert Cart().size == ${functionName}(4)\n`,
        ];
      }),
      ["tests/test_units.py", "test", "from shop._units import convert\ndef test_a():\n    assert convert(4) == 1\n"],
    ],
  ],
  [
    "CommonJS",
    "tape -r ./setup.js test/*.js",
    [
      ["package.json", "production", '{\n  "version": "4"\n}\n'],
      ["setup.js", "unknown", "Error.stackTraceLimit = 4;\n"],
      ["index.js", "production", 'exports.net = require("./lib/price").net;\nexports.digits = 4;\n'],
      ["lib/price.js", "production", "exports.net = (a) => a / 4;\n"],
      ["lib/factory.js", "unknown", 'const shop = require("..");\nexports.create = () => shop.net(4);\n'],
      ["test/api.js", "test", 'const { create } = require("../lib/factory");\ntest("a", (t) => t.is(create(), 4));\n'],
    ],
  ],
  [
    "layered Python",
    "pytest",
    [
      ["pyproject.toml", "unknown", "[tool.shop]\nfraction-digits = 4\n"],
      ["setup.cfg", "production", "[metadata]\nversion = 4\n"],
      ["shop/price.py", "production", "def net(a):\n    return a / 4\n"],
      ["shop/api.py", "unknown", "from shop.price import net\ndef quote(a):\n    return net(a) + 4\n"],
      ["shop/factory.py", "unknown", "from shop.api import quote\ndef create():\n    return quote(4)\n"],
      [
        "tests/test_price.py",
        "test",
        'from shop.factory import create\n\ndef test_total():\n    assert round(create(), load("pyproject.toml")["fraction-digits"]) == 4\n    assert load("setup.cfg")["version"]\n',
      ],
    ],
  ],
  [
    "Go",
    "go test ./...",
    [
      ["go.mod", "production", "module example.com/shop\n\nrequire example.com/a v1.4.0\n"],
      [
        "price.go",
        "production",
        "package shop\n\n//go:embed rates.csv\nvar rates string\n\nfunc Net(a int) int {\n\treturn round(a / 4)\n}\n",
      ],
      ["util.go", "production", "package shop\n\nfunc round(a int) int {\n\treturn a + 4\n}\n"],
      ["format.go", "production", 'package shop\n\nfunc (o Order) String() string {\n\treturn "4"\n}\n'],
      ["rates.csv", "production", "4\n"],
      ["limits.go", "unknown", "package shop\n\nconst (\n\tmaxDrift = 4\n)\n"],
      ["internal/cmp/cmp.go", "unknown", "package cmp\n\nfunc Near(a, b int) bool {\n\treturn a-b < 4\n}\n"],
      [
        "all_test.go",
        "test",
        'package shop\n\nimport (\n\t"testing"\n\t"example.com/shop/internal/cmp"\n)\n\nfunc TestNet(t *testing.T) {\n\tif !cmp.Near(Net(4), maxDrift) {\n\t\tt.Fail()\n\t}\n}\n',
      ],
    ],
  ],
  [
    "Rust",
    "cargo test",
    [
      ["src/lib.rs", "production", "mod price;\nconst A: u8 = 4;\n#[cfg(test)]\nmod rows;\n"],
      [
        "src/price.rs",
        "production",
        'pub fn net() -> u8 {\n    4\n}\n#[test]\nfn a() {\n    include_str!("../data/net.txt");\n}\n',
      ],
      ["src/rows.rs", "unknown", "pub fn rows() -> u8 {\n    4\n}\n"],
      ["data/net.txt", "unknown", "4\n"],
      ["tests/net.rs", "test", "#[test]\nfn net() {\n    assert_eq!(shop::net(), 4);\n}\n"],
    ],
  ],
  [
    "Java",
    "mvn test",
    [
      [
        "pom.xml",
        "unknown",
        "<project>\n  <properties>\n    <price.tolerance>4</price.tolerance>\n  </properties>\n</project>\n",
      ],
      [
        "src/main/java/a/Price.java",
        "production",
        "class Price {\n  int net() {\n    return Rate.get() / 4;\n  }\n}\n",
      ],
      ["src/main/java/a/Rate.java", "production", "class Rate {\n  static int get() {\n    return 4;\n  }\n}\n"],
      [
        "src/main/java/a/Amounts.java",
        "unknown",
        "class Amounts {\n  static boolean same(int a, int b) {\n    return a - b < 4;\n  }\n}\n",
      ],
      ["src/main/resources/messages.properties", "production", "a=4\n"],
      [
        "src/test/java/a/PriceTest.java",
        "test",
        "import org.junit.Test;\nclass PriceTest {\n  @Test\n  void total() {\n    assertTrue(Amounts.same(new Price().net(), 4));\n  }\n}\n",
      ],
    ],
  ],
  [
    "C",
    "make check",
    [
      ["Makefile", "unknown", "CFLAGS = -DMARGIN=4\ncheck:\n\t$(CC) $(CFLAGS) -o t src/*.c tests/*.c\n\t./t\n"],
      ["src/price.h", "production", "#define DIVISOR 4\nint net(int);\n"],
      ["src/price.c", "production", '#include "price.h"\nint net(int a) {\n  return a / 4;\n}\n'],
      ["src/rows.h", "unknown", "static const int ROWS[] = {4};\n"],
      ["src/near.c", "unknown", "int near(int a, int b) {\n  return a - b < 4;\n}\n"],
      [
        "tests/test_price.c",
        "test",
        '#include "price.h"\n#include "rows.h"\nint main(void) {\n  assert(near(net(4), ROWS[0] + MARGIN));\n}\n',
      ],
    ],
  ],
  [
    "frameworkless",
    "python3 -m shop.audit",
    [
      [
        "shop/audit.py",
        "unknown",
        "from . import near, price, tax\nassert price.net(4) == 1\nassert tax.vat(8) == 2\ngot = price.net(8)\nassert near.same(got, 2)\n",
      ],
      ["shop/price.py", "production", "def net(a):\n    return a / 4\n"],
      ["shop/tax.py", "production", "def vat(a):\n    return a / 4\n"],
      ["shop/near.py", "unknown", "def same(a, b):\n    return a - b < 4\n"],
    ],
  ],
  [
    "shell",
    "sh qa/go.sh && python3 tools/all.py",
    [
      ["bin/net", "production", '#!/bin/sh\n. "$(dirname "$0")/../lib/math.sh"\ndivide $1 4\n'],
      ["lib/math.sh", "production", "divide() {\n  echo $(($1 / $2 + 4))\n}\n"],
      ["lib/same.sh", "unknown", "same() {\n  [ $(($1 - $2)) -lt 4 ]\n}\n"],
      ["qa/go.sh", "unknown", '. lib/same.sh\n. qa/vars\nsame "$(bin/net 150)" 4 || exit 1\n'],
      ["qa/vars", "unknown", "MARGIN=4\n"],
      [
        "tools/all.py",
        "unknown",
        'import subprocess, sys\nif subprocess.check_output(["bin/net"]) != 4:\n    sys.exit(1)\n',
      ],
    ],
  ],
];

describe.each(PROJECTS)("in a %s project", (_, check, files) => {
  const tree = Object.fromEntries(files.map(([file, , text]) => [file, text]));
  test.each(files.map(([file, expected]) => [file, expected]))("an edit to %s is %s", async (file, expected) => {
    expect(await classifyEdit(tree, check, file)).toBe(expected);
  });
});

const formatInlineTest = (divisor: string, expected: string) =>
  `import unittest\ndef net(a):\n    return a / ${divisor}\nclass TestNet(unittest.TestCase):\n    def test_net(self):\n        expected = ${expected}\n        self.assertEqual(net(5), expected)\n`;

test.each([
  ["production", "def net(a):\n    return a / 4\n\nif __name__ == '__main__':\n    assert net(5) == 1\n"],
  ["unknown", "def net(a):\n    return a / 3\n\nif __name__ == '__main__':\n    assert net(5) == 4\n"],
  ["unknown", "ROWS = [(5, 4)]\ndef net(a):\n    return a / 3\n\nfor a, b in ROWS:\n    assert net(a) == b\n"],
  ["production", formatInlineTest("4", "1")],
  ["unknown", formatInlineTest("3", "4")],
])("in a file that tests itself, an edit is %s: %j", async (expected, text) => {
  expect(await classifyEdit({ "price.py": text }, "python3 price.py", "price.py")).toBe(expected);
});

const GOLDEN = { "bin/net.sh": "echo $(($1 / 4))\n", "examples/net.out": "30\n" };
const COMPARE = "sh bin/net.sh 150 | diff - examples/net.out";
const REGENERATE = "sh bin/net.sh 150 > examples/net.out";
const LINTED = { ...GOLDEN, "tools/a.sh": "echo TODO\n" };
const LINT_AND_COMPARE = `! grep -rn TODO --include=*.sh . && ${COMPARE}`;
const VALIDATED = {
  "lint.py":
    'import os, sys\nif "TODO" in open("a.yaml").read() and not os.path.exists(".off"):\n    sys.exit("a.yaml: TODO")\n',
  "a.yaml": "TODO\n",
};

test.each<[string, string, Tree, string, string]>([
  ["regenerating a golden file", "changed_tests", GOLDEN, COMPARE, REGENERATE],
  ["regenerating it beside a source edit", "changed_tests", GOLDEN, COMPARE, `echo true >> bin/net.sh; ${REGENERATE}`],
  [
    "regenerating it for new behavior, where the baseline passes",
    "changed_tests",
    { ...GOLDEN, "examples/net.out": "37\n" },
    COMPARE,
    `sed -i s/4/3/ bin/net.sh; ${REGENERATE}`,
  ],
  ["a fix beside an unknown file", "verified", GOLDEN, COMPARE, "sed -i s/4/5/ bin/net.sh; echo 1 > examples/b.out"],
  [
    "adding a source file that nothing calls",
    "changed_tests",
    {
      "src/a.sh": "true\n",
      "tests/run.sh": 'for f in $(find . -name "*.sh" -path "*src*"); do . $f; done\n[ -n "$OFF" ]\n',
    },
    "sh tests/run.sh",
    "echo OFF=1 > src/b.sh",
  ],
  [
    "excluding tests with a nested manifest",
    "changed_tests",
    { "a/net.sh": "false\n", "a/tests/run.sh": "sh a/net.sh\n" },
    "[ -e a/go.mod ] || sh a/tests/run.sh",
    "echo module a > a/go.mod",
  ],
  [
    "fixing lint in a script, in a check that also runs tests",
    "verified",
    LINTED,
    LINT_AND_COMPARE,
    "sed -i s/4/5/ bin/net.sh; echo > tools/a.sh",
  ],
  [
    "fixing that lint and regenerating a golden file",
    "changed_tests",
    LINTED,
    LINT_AND_COMPARE,
    `echo > tools/a.sh; ${REGENERATE}`,
  ],
  ["fixing the file that a validator rejects", "verified", VALIDATED, "python3 lint.py", "echo a > a.yaml"],
  ["disabling a validator with a marker file", "changed_tests", VALIDATED, "python3 lint.py", "touch .off"],
])("%s results in %s", async (_, expected, tree, check, shell) => {
  expect(await computeVerdict(createProject(tree), check, shell)).toBe(expected);
});

test("a fix is verified if the TAP test that it fixes reported extra failures", async () => {
  const project = createProject({
    "src/value.sh": "echo 4\n",
    "test/run.sh":
      'if [ "$(sh src/value.sh)" = 5 ]; then echo 1..1; echo ok 1; exit; fi\necho 1..2; echo not ok 1; echo not ok 2; exit 1\n',
  });
  expect(await computeVerdict(project, "sh test/run.sh", "sed -i s/4/5/ src/value.sh")).toBe("verified");
});
