// Finds the failure in a command's output. Also bundled into the page, so it must not use Node APIs.

import { truncateMiddleForDisplay } from "../../lib/truncate.ts";

/** Failure markers of test runners and compilers. A bare "error" or "fail" would also match a passing test's name. */
const FAILURE_MARKERS = [
  /^[ \t]*(not ok\b|[✖✗✕×●] |(--- )?FAIL(ED)?\b|Traceback \(|panic: |\[ERROR\]|\w*(Error|Exception)( \[\w+\])?: )/,
  /(^|: | - )(fatal )?error( TS\d+|\[\w+\])?: /,
  /^=+ (FAILURES|ERRORS) =|^failures:$|^ +\d+ failing$| panicked at |\*\*\*Failed| FAILED$/,
];
const FAILURE_PATTERN = new RegExp(FAILURE_MARKERS.map(({ source }) => source).join("|"), "m");

/** Returns the offset of the first line that reports a failure, or undefined. */
export function findFailure(output: string): number | undefined {
  const offset = output.search(FAILURE_PATTERN);
  return offset < 0 ? undefined : output.lastIndexOf("\n", offset) + 1;
}

/** Like `truncateMiddleForDisplay`, but also preserves a failure in the middle of `output`. */
export function truncateAroundFailure(output: string, maxLength: number): string {
  if (output.length <= maxLength) return output;
  const offset = findFailure(output) ?? 0;
  const prefixLength = Math.min(offset, Math.max(maxLength / 4, maxLength - (output.length - offset)));
  return (
    truncateMiddleForDisplay(output.slice(0, offset), prefixLength) +
    truncateMiddleForDisplay(output.slice(offset), maxLength - prefixLength)
  );
}
