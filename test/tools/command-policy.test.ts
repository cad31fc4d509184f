import { describe, expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { quoteShellWord } from "../../src/lib/shell.ts";
import type { Policy } from "../../src/task/config/config.ts";
import { evaluateCommandPolicy } from "../../src/tools/command-rules/policy.ts";

const createPolicy = (approval: Policy["approval"], allow: string[], deny: string[]): Policy => ({
  approval,
  sandbox: "workspace-write",
  network: null,
  commands: { allow, deny },
});

describe("deny rules", () => {
  const rules = createPolicy(
    "never",
    [],
    ["git push", "rm -rf /", "curl", "npm publish *", "git reset --hard", "mkfs*", "find -delete"],
  );

  test.each([
    "git push",
    "touch a && git push origin main",
    "ls\ngit push",
    "git \\\n push",
    "(cd a; { git push & })",
    "if true; then for a in b; do git push; done; fi",
    "case a in a) git push;; esac",
    "f() { git push; }; f",
    'echo "$(echo "$(git push)")"',
    "echo `echo \\`git push\\``",
    "a=$(git push)",
    "echo ${a:-$(git push)} ",
    "echo $((1 + $(git push)))",
    "[[ -n $(git push) ]]",
    "cat <(git push)",
    "ls > $(git push)",
    "cat <<EOF\n$(git push)\nEOF",
    "cat <<'EOF'\ntext\nEOF\ngit push",
    "bash -c 'git push'",
    '/bin/bash -euo pipefail -c "git push $remote"',
    "sh -lc \"bash -c 'git push'\"",
    "bash <<'EOF'\ngit push\nEOF",
    "sudo bash <<< 'git push'",
    "eval git push",
    "eval 'ls; git push'",
    "trap 'git push' EXIT",
    "A=1 env -i -u B C=2 git push",
    "env -S 'git push'",
    "sudo -Eu root git push",
    "echo a | xargs -n 1 -I{} git push {}",
    "echo push | xargs git",
    "timeout -s KILL 5 nice -n 3 nohup git push",
    "time git push",
    "! /usr/bin/time -f %e git push",
    "command git push",
    "exec git push",
    "find . -exec ls {} + -execdir git push \\;",
    "/usr/bin/git push",
    "'git' \"pu\"sh",
    "\\git $'\\x70ush'",
    "git -C . push",
    'git -C "$dir" -c a=b --no-pager --git-dir=.git push',
    "2>&1 git >/dev/null push",
    "$(which git) push",
    "git $subcommand",
    "rm -f -r /",
    "rm / -fr",
    "npm publish",
    "git reset HEAD~ --hard",
    "mkfs.ext4 disk",
    "find . -type f -delete",
    "curl",
  ])("refuse %j", (command) => {
    expect(evaluateCommandPolicy(command, rules)).toEqual({
      granted: false,
      reason: expect.stringMatching(/the rule `.+` of policy\.commands\.deny/),
    });
  });

  test.each([
    "",
    "echo git push",
    "git commit -m push",
    "git commit -m 'git push'",
    "git -C . commit -m push",
    'git -C "$dir" status',
    "git --no-pager grep push",
    "git stash push",
    "git pushd",
    "ls # git push",
    "echo '$(git push)'",
    "cat <<'EOF'\n$(git push)\ngit push\nEOF",
    "grep -r curl .",
    "command -v curl",
    "sudo -u curl ls",
    "timeout 5 echo git push",
    "find . -name curl -maxdepth 1 -ls",
    "bash script.sh curl",
    "$PYTHON -m pytest $file",
    'rm -rf "$tmp" build/*',
    "git reset --soft HEAD~",
    "for f in *.js; do node $f > out; done",
  ])("allow %j", (command) => {
    expect(evaluateCommandPolicy(command, rules).granted).toBe(true);
  });

  test.each([
    "echo 'open",
    "if true; then",
    `${"env ".repeat(5000)}ls`,
    `${'eval "$('.repeat(40)}ls${')"'.repeat(40)}`,
    `${"$(".repeat(5000)}ls${")".repeat(5000)}`,
  ])("refuse a command that does not parse (%#)", (command) => {
    expect(evaluateCommandPolicy(command, rules).reason).toMatch(/does not parse/);
  });

  test("match inside any nesting of wrappers", async () => {
    const wrap = fc.constantFrom<(inner: string) => string>(
      (inner) => `bash -c ${quoteShellWord(inner)}`,
      (inner) => `eval ${quoteShellWord(inner)}`,
      (inner) => `echo "$( ${inner} )"`,
      (inner) => `true && { ${inner}; }`,
      (inner) => `timeout 5 env A=1 sh -c ${quoteShellWord(inner)}`,
    );
    await fc.assert(
      fc.property(fc.array(wrap, { maxLength: 5 }), (wraps) => {
        const isGranted = (core: string) =>
          evaluateCommandPolicy(
            wraps.reduce((inner, outer) => outer(inner), core),
            rules,
          ).granted;
        expect([isGranted("git push"), isGranted("echo git push")]).toEqual([false, true]);
      }),
      { seed: 1 },
    );
  });
});

describe("untrusted", () => {
  const allow = ["ls", "cat", "git", "npm test", "npm run test:*", "find", "env", "xargs", "CI=1 make", "timeout 9 go"];
  const rules = createPolicy("untrusted", allow, ["git push"]);

  test.each([
    "ls -l src/*.js ~",
    "npm test -- --watch=false 2>&1 | cat",
    "npm run test:unit >/dev/null && (ls; git status)",
    "cat < a",
    "cat <<'EOF'\n$HOME\nEOF",
    "bash -lc 'npm test'",
    "find . -exec cat {} +",
    "ls | xargs cat",
    "CI=1 make all",
    "timeout 9 go test",
  ])("allows %j", (command) => {
    expect(evaluateCommandPolicy(command, rules)).toEqual({
      granted: true,
      reason: expect.stringContaining("commands.allow"),
    });
  });

  test.each([
    "rm a",
    "npm install",
    "npm",
    "npm --prefix a test",
    "./ls",
    "l?",
    "ls; rm a",
    "ls $(rm a)",
    "ls $HOME",
    "$ls",
    "cat <<EOF\n$(ls)\nEOF",
    "ls > a",
    "ls >& a",
    "> a",
    "PATH=. ls",
    "PATH=.; ls",
    "CI=2 make",
    "env LD_PRELOAD=a ls",
    "env rm a",
    "find . -exec rm {} +",
    "ls | xargs env",
    "ls() { cat a; }",
    "for PATH in .; do ls; done",
    "((a))",
    "bash -c 'rm a'",
    "./bash -c ls",
    "bash script.sh",
    "git push",
  ])("refuses %j", (command) => {
    expect(evaluateCommandPolicy(command, rules)).toEqual({
      granted: false,
      reason: expect.stringContaining("policy.commands"),
    });
  });

  test("a denial names the unmatched call and the allow rules", () => {
    expect(evaluateCommandPolicy("ls && rm a", createPolicy("untrusted", ["ls"], [])).reason).toMatch(
      /`rm a` matches no rule.*`ls`/,
    );
  });
});
