// A task's attempts, with the checks and the diff of each discarded one.
import { useMemo } from "preact/hooks";
import { formatCount } from "../../../lib/text.ts";
import { formatIdentifier } from "../../format.ts";
import { parseDiffLines } from "../patch.ts";
import type { FileChange, TaskData } from "../types.ts";
import { CodeLines } from "./code-lines.tsx";
import { ChangeSize, formatFileTitle, InlineText, Section, Tag } from "./components.tsx";
import { EntryView } from "./entry.tsx";
import { buildLink, useToggle } from "./route.ts";

export function Attempts({ data }: { data: TaskData }) {
  const { id, attempt: keptAttempt = 1, other_attempts: otherAttempts = [], reason } = data.result;
  if (otherAttempts.length === 0) return null;
  const attempts = [
    ...otherAttempts.filter(({ attempt }) => attempt !== keptAttempt),
    { attempt: keptAttempt, reason, detail: "", patch: null },
  ].sort((a, b) => a.attempt - b.attempt);
  const findAttemptAnchor = (attempt: number) =>
    data.stages.find(({ label }) => label === `Attempt ${attempt}`)?.anchor ?? "";
  return (
    <Section title={formatCount(attempts.length, "attempt")}>
      {attempts.map(({ attempt, reason, detail, patch }, index) => {
        const { checks = [], files = [] } = data.discardedAttempts.find((other) => other.attempt === attempt) ?? {};
        const keyPrefix = `${id}/attempt-${attempt}`;
        return (
          <div key={index} class="attempt">
            <p class="tags">
              <a href={buildLink(id, "timeline", findAttemptAnchor(attempt))}>Attempt {attempt}</a>
              <Tag>
                {attempt === keptAttempt ? "kept: its patch is below" : `discarded: ${formatIdentifier(reason)}`}
              </Tag>
            </p>
            <p>
              <InlineText text={detail} />
            </p>
            {checks.length + files.length > 0 && (
              <div class="card">
                {checks.map((check, checkIndex) => (
                  <EntryView key={checkIndex} toggleKey={`${keyPrefix}/check/${checkIndex}`} entry={check} />
                ))}
                {files.map((file) => (
                  <AttemptFile key={file.path} toggleKey={`${keyPrefix}/file/${file.path}`} file={file} />
                ))}
              </div>
            )}
            {patch && (
              <p class="plain">
                The task's output directory has its patch, <code>{patch}</code>.
              </p>
            )}
          </div>
        );
      })}
    </Section>
  );
}

function AttemptFile({ file, toggleKey }: { file: FileChange; toggleKey: string }) {
  const [isOpen, setOpen] = useToggle(toggleKey, false);
  const lines = useMemo(() => isOpen && parseDiffLines(file.diff), [isOpen, file]);
  return (
    <details class="entry" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary class="line" data-stop>
        <span class="label">Diff</span>
        <span class="title">{formatFileTitle(file)}</span>
        <ChangeSize file={file} />
      </summary>
      {lines && <CodeLines lines={lines} path={file.path} />}
      {file.isTruncated && <p class="empty">The attempt's patch file has the rest.</p>}
    </details>
  );
}
