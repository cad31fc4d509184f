// A failure anywhere in a check or setup command fails it, except in a command that is used as a condition.
import { spawnSync } from "node:child_process";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { addFailurePropagation } from "../../src/checks/strict.ts";

const runBash = (script: string) =>
  spawnSync("bash", ["-c", `set -e; ${script}`], { encoding: "utf8", timeout: 30_000 });
const runStrict = (command: string) => runBash(addFailurePropagation(command));

test.each([
  "false | tee /dev/null",
  "true | false | cat",
  "false 2>&1 | tail -1",
  "false |& cat",
  "(seq 100000; false) | head -1",
  "(echo ok; sleep 0.1; echo more; false) | grep -q ok",
  "(echo ok; sleep 5.2; echo more; false) | head -1",
  "(head -c 40000000 /dev/zero; false) | head -c 1",
  "(seq 100000; false) | { read -r line; exit 0; }",
  "yes | (head -100000; false) | head -1",
  "(false; yes) | head -1",
  "sh -c 'exit 141' | cat",
  "sh -c 'exec cat /dev/zero' | head -c 1",
  "tail -f /missing | head -1",
  "while true; do seq 100000; exit 1; done | head -1",
  "false; true",
  "false && true\ntrue",
  "true && false && true; true",
  "cd / && false && echo ok\necho done",
  "! true\ntrue",
  "! echo TODO | grep TODO\ntrue",
  "test -f /missing && echo ok\ntrue",
  "true && false | cat",
  "for n in 1 2; do false && true; done; true",
  "if true; then false | cat; fi",
  "f() { false | cat; }\nf\ntrue",
  "{ false && true; true; }",
  "(false && true; true)",
  "case a in a) false | cat ;; esac",
  "false | cat # a comment",
  "false |\n  cat",
  "false | cat <<END\ntext\nEND",
  "sh <<END | cat\nexit 3\nEND\ntrue",
  "true && exit 1\ntrue",
  "echo é😀; false | cat",
  "false | cat || exit 1",
  "time false | cat",
  "false\necho $?",
  'false && out="$(true)"\ntrue',
  "false && out=`true`\ntrue",
  "false && true\ntrue || exit $?",
  "false && true\ntrap 'rc=$?; exit $rc' EXIT\ntrue",
  "false && true\nf() { echo $?; }",
  'for f in 1 2; do test $f = 2; done\necho "done $?"',
  "false | tee /dev/null\nrc=$?\nexit $rc",
  "set +e\nfalse | tee /dev/null\nif [ $? -ne 0 ]; then exit 1; fi",
  "if ! false | tee /dev/null; then exit 1; fi",
  "if false | cat; then true; else exit 1; fi",
  "for n in 1 2 3; do false | tee /dev/null && exit 0; done; exit 1",
  "false | cat\nexit ${PIPESTATUS[0]}",
  "set +o pipefail; set -o pipefail; false | cat",
])("%j fails", (command) => {
  expect(runStrict(command).status).not.toBe(0);
  expect(runStrict(command).stderr).not.toMatch(/syntax error|not found/);
});

test.each([
  ["seq 100000 | head -1", "1\n"],
  ["seq 100000 | grep -q 5", ""],
  ["yes | head -2", "y\ny\n"],
  ["yes | tr y n | grep n | head -1", "n\n"],
  ["yes | sh -c 'read -r answer; echo $answer'", "y\n"],
  ["tail -n +1 -f /etc/passwd | grep -m1 -c root", "1\n"],
  ["timeout 60 tail -n +1 -F /etc/passwd 2>&1 | grep -q root", ""],
  ["tr -dc a </dev/urandom | head -c 3", "aaa"],
  ["while true; do echo a; sleep 0.01; done | head -1", "a\n"],
  ["(echo a; while :; do echo b; done) 2>&1 | head -1", "a\n"],
  ["seq 100000 | { read -r line; exit 0; }", ""],
  ["sh -c 'echo up; tail -f /dev/null --pid=$0 2>&- &' $$ | head -1", "up\n"],
  ["node -e 'for (let n = 0; n < 1e5; n++) console.log(1)' | head -1", "1\n"],
  ["false || true\necho on", "on\n"],
  ["false | cat || true\necho on", "on\n"],
  ["false && true || echo other\necho on", "other\non\n"],
  ["if (echo a; false) | grep -q a; then echo yes; fi", "yes\n"],
  ["if false && true; then echo yes; fi; echo on", "on\n"],
  ["while false; do :; done; echo on", "on\n"],
  ["[ -f /missing ] && . /missing\necho on", "on\n"],
  ["echo a | grep -q TODO && exit 1\necho on", "on\n"],
  ["! echo a | grep TODO\necho on", "on\n"],
  ["false && true\necho $?", "1\n"],
  ["false | cat\ntest ${PIPESTATUS[0]} = 1", ""],
  ["! false | tee /dev/null\necho on", "on\n"],
  ["bad=0\nfalse && bad=1\necho $bad", "0\n"],
  ["die() { exit 1; }\nfalse && die\necho on", "on\n"],
  ["false && (echo found; exit 1)\necho on", "on\n"],
  ["command -v no-such-program && no-such-program\necho on", "on\n"],
  ["set +o pipefail\nfalse | wc -l", "0\n"],
  ["set +e; false && true; echo on", "on\n"],
  ["false &\necho on", "on\n"],
  ["echo 'false | cat; x'", "false | cat; x\n"],
  ["cat <<END\nfalse | cat\nEND", "false | cat\n"],
  ["printf 'a\\nb\\n' | while read -r line; do echo \"$line\"; done", "a\nb\n"],
  ["true && true\necho $LINENO", "2\n"],
])("%j passes", (command, stdout) => {
  expect(runStrict(command)).toMatchObject({ status: 0, stdout });
});

test("stderr reports the location of a failure that bash would ignore", () => {
  expect(runStrict("true\nfalse && true\ntrue").stderr).toContain("line 2 failed with exit code 1");
  expect(runStrict("(exit 3) | cat")).toMatchObject({ status: 3, stderr: expect.stringContaining("exit codes 3 0") });
});

test("a generated command fails if and only if a part fails, and otherwise has the same output as in bash", async () => {
  const part = fc.constantFrom("echo a", "true", "(echo b)", "{ echo 'c | d'; }", "seq 3", "false");
  const joinArbitrary = (item: fc.Arbitrary<string>, ...separators: string[]) =>
    fc
      .tuple(fc.array(item, { minLength: 1, maxLength: 3 }), fc.constantFrom(...separators))
      .map(([items, separator]) => items.join(separator));
  const pipeline = fc
    .tuple(part, fc.constantFrom("", " | cat", " | head -1", " 2>&1 | sort | cat"))
    .map((pair) => pair.join(""));
  const lines = joinArbitrary(joinArbitrary(pipeline, " && ", " &&\n"), "\n", "; ", " # note\n");
  const script = fc
    .tuple(lines, fc.constantFrom("@", "if true; then @\nfi", "for n in 1; do @\ndone", "f() { @\n}; f"))
    .map(([body, template]) => `${template.replace("@", body)}\ntrue`);
  const property = fc.property(script, (command) => {
    if (command.includes("false")) expect(runStrict(command).status).toBe(1);
    else expect(runStrict(command)).toMatchObject({ status: 0, stdout: runBash(command).stdout });
  });
  await fc.assert(property, { seed: 13, numRuns: 150 });
});
