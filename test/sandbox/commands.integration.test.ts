// No command can hang or break a run.
import { expect, test } from "@jest/globals";
import { createUniqueSleep, isRunning, runAgentCommand } from "../support/agent-commands.ts";
import { createPrivateMount } from "../support/private-mount.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const runSteps = async (...steps: (string | object)[]) => {
  const run = await createProject({ "a.txt": "one\n", "sub dir/b": "" }).runBatch({
    script: steps.map((step) => (typeof step === "string" ? { shell: step } : step)),
  });
  expect(run.code).toBe(0);
  return run.requests.at(-1)!.outputs;
};

test.concurrent("runs a string or argv command in workdir, and returns its exit code and interleaved output", async () => {
  expect(
    await runSteps(
      "echo 1; echo 2 >&2; echo 3 > /dev/stderr; echo 4 | tee /dev/stdout; exit 3",
      { shell: ["printf", "%s|", "a b", "$HOME", "it's"] },
      { shell: "ls", args: { workdir: "sub dir", timeout_ms: null } },
      { shell: "ls", args: { workdir: "nowhere" } },
      `cat <<'END' | wc -c\n${"é".repeat(200_000)}\nEND`,
    ),
  ).toEqual([
    "Exit code: 3\n1\n2\n3\n4\n4\n",
    "Exit code: 0\na b|$HOME|it's|",
    "Exit code: 0\nb\n",
    expect.stringMatching(/^Exit code: 1\n.*nowhere: No such file/),
    "Exit code: 0\n400001\n",
  ]);
});

test.concurrent("reading stdin or leaving a background writer neither blocks the run nor affects the next output", async () => {
  const outputs = await runSteps(
    "read line; cat; cat /dev/tty; git log",
    "(while :; do echo noise; sleep 0.01; done) & echo $! > /tmp/pid",
    "sleep 0.1; kill -0 $(cat /tmp/pid) && echo quiet",
  );
  expect(outputs[0]).toContain("Change");
  expect(outputs[2]).toBe("Exit code: 0\nquiet\n");
});

test.concurrent("the next command works after one kills its parent, itself or every process", async () => {
  const signals = "for name in INT TERM HUP QUIT STOP PIPE ALRM SEGV KILL; do kill -$name $PPID; done";
  const outputs = await runSteps(
    "echo x > /tmp/kept",
    signals,
    "kill -9 -1; kill -9 0",
    "kill -STOP $$",
    "exec >&- 2>&-; rm -rf /run/runner/*",
    "cat /tmp/kept; echo two > a.txt",
  );
  expect(outputs.at(-1)).toBe("Exit code: 0\nx\n");
});

test("kills only the timed-out command's process tree when timeout_ms expires", async () => {
  const [server, stuck] = [createUniqueSleep(), createUniqueSleep()];
  let running: boolean[] = [];
  const steps = [
    { shell: `${server} &` },
    { shell: `trap '' TERM; echo so far; ${stuck} & timeout 800 ${stuck}`, args: { timeout_ms: 500 } },
  ];
  const run = await createProject().runBatch({
    script(_, index) {
      running = [server, stuck].map(isRunning);
      return steps[index] ?? { outputText: "Done." };
    },
  });
  expect(run.requests[2]!.outputs[1]).toMatch(/^Timed out after 500 ms.*\nso far\n/);
  expect(running).toEqual([true, false]);
});

test.concurrent("truncates long output at character boundaries, and saves it in a searchable log file", async () => {
  const run = await createProject().runBatch({
    script: ({ outputs }, index) =>
      [
        {
          shell: "echo -n first; yes 語語語 | head -n 500000; echo middle; yes 語語語 | head -n 500000; echo -n last!",
        },
        { shell: `grep -n middle ${outputs[0]?.match(/\S+\.log/)}` },
      ][index] ?? { outputText: "Done." },
  });
  const [long, found] = run.requests[2]!.outputs;
  expect(long).toMatch(/^Exit code: 0\nfirst語[^\ufffd]*output is 10000017 bytes[^\ufffd]*last!$/);
  expect(Buffer.byteLength(long!)).toBeLessThan(33_000);
  expect(found).toContain("500001:middle");
});

test.concurrent("sanitizes binary output and ANSI colours", async () => {
  const { toolOutput } = await runAgentCommand(createProject(), "printf '\\033[31mred\\033[0m a\\0b\\377c'");
  expect(toolOutput).toContain("red a\ufffdb\ufffdc");
});

test("a command gets a new shell even after a background process has killed every shell", async () => {
  const killer = "(sleep 0.1; kill -9 -1) >/dev/null 2>&1 &";
  const outputs = await runSteps(killer, { shell: "[[ $$ == $BASHPID ]] && echo own; nope", delay: 500 });
  expect(outputs[1]).toBe("Exit code: 127\nown\nbash: line 1: nope: command not found\n");
});

test.concurrent("a command's shell inherits no state from the executor or a previous command", async () => {
  const state = 'echo "$0 $# $- $BASH_SUBSHELL [$(declare -F)$(trap)$(alias)$_request$_length$x]"';
  const outputs = await runSteps("x=1; f() { :; }; set -e; trap : INT", state, "echo exit > /run/runner/io/gitconfig");
  expect(outputs[1]).toMatch(/^Exit code: 0\nbash 0 hBc 0 \[\]\n$/);
  expect(outputs[2]).toContain("Read-only file system");
});

test.concurrent("cd to the script's directory keeps the working directory, as with `bash -c`", async () => {
  const outputs = await runSteps('cd "$(dirname "$BASH_SOURCE")" && cd "$(dirname "$0")" && ls a.txt');
  expect(outputs).toEqual(["Exit code: 0\na.txt\n"]);
});

test.concurrent("`pkill -f` with a server's name does not kill the command's shell", async () => {
  const outputs = await runSteps("for word in node sleep server runner kill next; do pkill -f $word; done; echo alive");
  expect(outputs).toEqual(["Exit code: 0\nalive\n"]);
});

test("commands run where the scratch space is mounted noexec", async () => {
  const project = createProject();
  const { disk, program } = createPrivateMount(project, "noexec");
  const { toolOutput } = await runAgentCommand(project, "[[ -x /run/runner/io/bin/apply_patch ]] || echo $0", {
    program,
    env: { RUNNER_SCRATCH: disk },
  });
  expect(toolOutput).toContain("\nbash\n");
});

test.concurrent("a task's variables reach every command, whatever their names", async () => {
  const script = [{ shell: "true" }, { shell: "echo $job $code $header $request" }];
  const env = ["job=1", "code=2", "header=3", "request=4"];
  const run = await createProject().runBatch({ task: { sandbox: { env } }, script });
  expect(run.requests.at(-1)!.outputs[1]).toBe("Exit code: 0\n1 2 3 4\n");
});

test("the job's LC_ALL reaches a command unchanged", async () => {
  const run = await createProject().runBatch({
    env: { LC_ALL: "C.UTF-8" },
    script: [{ shell: "x=é; echo $LC_ALL ${#x}" }],
  });
  expect(run.requests.at(-1)!.outputs).toEqual(["Exit code: 0\nC.UTF-8 1\n"]);
});

test.concurrent("a ~/.bashrc that setup wrote is never sourced, as in CI", async () => {
  const task = { setup: "echo 'export FROM_RC=yes' > ~/.bashrc" };
  expect((await runAgentCommand(createProject(), 'echo "[$FROM_RC]"', { task })).toolOutput).toContain("[]");
});

test.concurrent("a check has a TERM only if the task or the job sets one", async () => {
  const getCheckTerm = async (env: string[]) => {
    const run = await createProject().runBatch({ task: { checks: 'echo "[$TERM]"', sandbox: { env } } });
    return run.readResult().checks[0].output;
  };
  expect(await Promise.all([getCheckTerm([]), getCheckTerm(["TERM=dumb"])])).toEqual(["[]\n", "[dumb]\n"]);
});
