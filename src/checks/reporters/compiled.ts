import { MAX_NAMES, type ParserFactory, sumCounts, type TestStatus, truncateName } from "./tally.ts";

/** Counts packages, since without -v go does not name passing tests. */
export const createGoParser: ParserFactory = (tally) => {
  /** Results by package. In text output the key is "", because a package's name follows its tests. */
  const resultsByPackage = new Map<string, [test: string, status: TestStatus][]>();
  let pendingCount = 0;
  let verbose = false;

  function recordResult(key: string, test: string, label: string) {
    verbose ||= label === "pass";
    if (pendingCount >= MAX_NAMES) return;
    pendingCount++;
    const results = resultsByPackage.get(key) ?? [];
    results.push([truncateName(test), label === "pass" ? "passed" : label === "fail" ? "failed" : "skipped"]);
    resultsByPackage.set(truncateName(key), results);
  }

  function parsePackageLine(line: string, key: string) {
    const [, label, name, rest = ""] = /^(ok {2}|FAIL|\? {3})\t(\S+)([\t ].*)/.exec(line) ?? [];
    if (!name) return;
    const results = resultsByPackage.get(key) ?? [];
    const failedParents = new Set<string>();
    for (const [test, testStatus] of results)
      for (let end = test.indexOf("/"); testStatus === "failed" && end > 0; end = test.indexOf("/", end + 1))
        failedParents.add(test.slice(0, end));
    for (const [test, testStatus] of results)
      if (!failedParents.has(test)) tally.recordTest(`${name}.${test}`, testStatus);
    const isBuildFailure = /\[(?:build|setup) failed\]/.test(rest);
    const ran = !isBuildFailure && !/\[no test/.test(rest);
    tally.couldNotLoad ||= isBuildFailure;
    const allNamed = !ran || (verbose && pendingCount < MAX_NAMES);
    tally.finishRun(Number(ran), Number(ran && label === "FAIL"), tally.countPendingTests("skipped"), allNamed);
    pendingCount -= results.length;
    resultsByPackage.delete(key);
  }

  return (line) => {
    const [, action, key = "", rest = ""] =
      /^\{(?:"Time":"[^"]*",)?"Action":"(\w+)","Package":"([^"]+)",(.*)/.exec(line) ?? [];
    if (action) {
      const [, field, text = ""] = /^"(Test|Output)":"((?:[^"\\]|\\.)*)"/.exec(rest) ?? [];
      verbose = true;
      if (field === "Output") parsePackageLine(text.replaceAll("\\t", "\t"), key);
      else if (field && /^(?:pass|fail|skip)$/.test(action)) recordResult(key, text, action);
      return;
    }
    // Not anchored, because a test's output may have no trailing newline.
    const [, label, test] = /--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$/.exec(line) ?? [];
    if (label && test) recordResult("", test, label.toLowerCase());
    else if (line.startsWith("=== RUN   ")) {
      verbose = true;
      tally.markRunning();
    } else parsePackageLine(line, "");
  };
};

export const createCargoParser: ParserFactory = (tally) => {
  /** The list after the last "failures:". With -q, these are the only test names. */
  let failedNames: string[] | undefined;
  const parseTestName = (text: string) => text.replace(/ \(line \d+\)| - (?:should panic|compile fail|compile)$/g, "");
  return (line) => {
    if (/^test result: (?:ok|FAILED)\. \d+ passed/.test(line)) {
      if (tally.isInCapturedOutput && !failedNames) return;
      for (const name of failedNames ?? []) tally.recordTest(name, "failed");
      failedNames = undefined;
      tally.finishRun(sumCounts(line, "passed", "failed"), sumCounts(line, "failed"), sumCounts(line, "ignored"));
    } else if (line === "failures:" && tally.openRunCount) {
      tally.isInCapturedOutput = true;
      failedNames = [];
    } else if (tally.isInCapturedOutput) {
      if (!line.startsWith("    ")) failedNames = undefined;
      else if (failedNames && failedNames.length < MAX_NAMES)
        failedNames.push(truncateName(parseTestName(line.trim())));
    } else if (/^running \d+ tests?$/.test(line)) tally.openRunCount++;
    else if (line.startsWith("error: could not compile `")) tally.couldNotLoad = true;
    else {
      const [, name, label] = /^test (.+?) \.\.\. (ok|FAILED|ignored)\b/.exec(line) ?? [];
      if (name)
        tally.recordTest(parseTestName(name), label === "ok" ? "passed" : label === "FAILED" ? "failed" : "skipped");
    }
  };
};

export const createCtestParser: ParserFactory = (tally) => {
  /** Keyed by test number, so that a retry replaces the previous attempt. */
  const results = new Map<number, [name: string, status: TestStatus]>();
  return (line) => {
    const [, number, name, status = ""] =
      /^ *(?:\d+\/\d+ +)?Test +#(\d+): (.+?) \.+ *(Passed|\*\*\*.*)/.exec(line) ?? [];
    if (name) {
      const testStatus = status === "Passed" ? "passed" : /Skipped|Disabled/.test(status) ? "skipped" : "failed";
      tally.markRunning();
      tally.isInCapturedOutput = testStatus === "failed";
      // The program is missing, or a fixture that it needs failed.
      if (testStatus === "failed" && status.includes("Not Run")) tally.couldNotLoad = true;
      else if (results.size < MAX_NAMES) results.set(Number(number), [truncateName(name), testStatus]);
    } else if (/^Test project \//.test(line) && !tally.isInCapturedOutput) tally.openRunCount++;
    else if (tally.openRunCount && /^\d+% tests passed|^No tests were found!!!/.test(line)) {
      const counts = { passed: 0, failed: 0, skipped: 0 };
      for (const [test, testStatus] of results.values()) {
        tally.recordTest(test, testStatus);
        counts[testStatus]++;
      }
      tally.finishRun(counts.passed + counts.failed, counts.failed, counts.skipped);
      results.clear();
    }
  };
};
