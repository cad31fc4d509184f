// The "Apply the patch" section: downloads, the `git apply` command and warnings.
import { APPLY_ARGS } from "../../../git/apply.ts";
import { quoteShellWord } from "../../../lib/shell-quote.ts";
import type { TaskData } from "../types.ts";
import { type OverviewRow, readTaskData } from "./blocks.ts";
import { Chip, InlineText, Note } from "./components.tsx";
import { CopyButton } from "./copy-button.tsx";
import { useToggle } from "./route.ts";
import { didNotPass } from "./rows.ts";

type PatchDependency = NonNullable<TaskData["result"]["needs"]>[number];

const EMPTY_SHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/** Matches by hash, since merging reports may rename a task and a later run may regenerate its patch. */
function findDependencyRow({ id, sha256 }: PatchDependency, rows: OverviewRow[]): OverviewRow | undefined {
  const matchingRows = rows.filter(({ patch }) => patch?.sha256 === sha256);
  return (
    matchingRows.find((row) => row.id === id) ??
    matchingRows[0] ??
    rows.find((row) => row.id === id && row.patch?.sha256 === null)
  );
}

/** The path starts with a placeholder if the page is no longer in the output directory. */
const getPatchPath = ({ localDirectory, directory }: OverviewRow) =>
  `${localDirectory ?? `OUT${directory && `/${directory}`}`}/changes.patch`;

/** Includes the hash, so that the name differs from an older download of the same task. */
const getDownloadName = ({ id, patch }: OverviewRow) =>
  `${id.replace(/[^\w.-]+|^[.-]/g, "_")}-${patch?.sha256?.slice(0, 8)}.patch`;

function downloadPatch(row: OverviewRow) {
  const bytes = Uint8Array.from(atob(readTaskData(row).download ?? ""), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: getDownloadName(row) }).click();
}

function listWarnings(
  row: OverviewRow,
  { result, isWithheld, files }: TaskData,
  missingNeeds: PatchDependency[],
): string[] {
  const { start, merge, partial_patch } = result;
  return [
    isWithheld && "The runner neither applies nor publishes this patch. Read the verdict before you use it.",
    !isWithheld && didNotPass(row) && "This patch did not pass.",
    partial_patch && "It may lack some of the work.",
    !files && "It was saved while the agent worked, and the transcript has no diff of it.",
    row.patch?.matchesTranscript === false &&
      "changes.patch is not the diff below. Either a secret is masked here, or the file was changed later.",
    start?.uncommitted &&
      "The task started with uncommitted changes. The checks ran with them, and the patch does not hold them.",
    merge && "It goes on git's merge of the base, with its conflict markers. `runner publish` makes that merge again.",
    ...missingNeeds.map(
      ({ id }) => `It goes on a patch of \`${id}\` that this report does not have, so there is no command.`,
    ),
  ].filter((warning) => typeof warning === "string");
}

export function ApplySection({ row, rows, data }: { row: OverviewRow; rows: OverviewRow[]; data: TaskData }) {
  const { start, merge, needs: allNeeds = [] } = data.result;
  // `git apply` rejects an empty patch.
  const needs = allNeeds.filter(({ sha256 }) => sha256 !== EMPTY_SHA256);
  const missingNeeds = needs.filter((need) => !findDependencyRow(need, rows));
  const stack = [...needs.flatMap((need) => findDependencyRow(need, rows) ?? []), row];
  const canDownload = stack.every((stackRow) => stackRow.hasDownload);
  const [prefersDownload, setPrefersDownload] = useToggle("download", !row.localDirectory);
  const isDownload = prefersDownload && canDownload;
  const paths = stack.map((stackRow) =>
    isDownload ? `~/Downloads/${getDownloadName(stackRow)}` : quoteShellWord(getPatchPath(stackRow)),
  );
  const command = `git ${APPLY_ARGS.join(" ")} ${paths.join(" ")}`;
  const hasCommand = !merge && missingNeeds.length === 0;
  const hints = [
    isDownload && `Download the ${stack.length > 1 ? "patches" : "patch"} first.`,
    `Run this at the root of the repository${start?.head ? `, on commit \`${start.head.slice(0, 8)}\`` : ""}.`,
    needs.length > 0 &&
      "It first applies the patches that this one depends on. Omit any that you have already applied.",
    !isDownload && !row.localDirectory && "Replace OUT with the path of the run's output directory.",
  ];
  return (
    <section class="apply">
      <h2>Apply the patch</h2>
      <div class="card">
        {listWarnings(row, data, missingNeeds).map((text, index) => (
          <Note key={text} tone={data.isWithheld && index === 0 ? "bad" : "warn"}>
            <InlineText text={text} />
          </Note>
        ))}
        {hasCommand && (
          <>
            <p class="text">
              <InlineText text={hints.filter(Boolean).join(" ")} />
            </p>
            <pre class="command">{command}</pre>
          </>
        )}
        <p class="actions">
          {stack.map(
            (stackRow) =>
              stackRow.hasDownload && (
                <button key={stackRow.id} type="button" class="button" onClick={() => downloadPatch(stackRow)}>
                  Download the patch{stackRow !== row && ` of ${stackRow.id}`}
                </button>
              ),
          )}
          {hasCommand && <CopyButton text={command} label="command" />}
          {hasCommand && canDownload && (
            <Chip pressed={isDownload} onClick={() => setPrefersDownload(!isDownload)}>
              Use the download{stack.length > 1 ? "s" : ""} in the command
            </Chip>
          )}
          {!row.hasDownload && (
            <span class="plain">This patch is only in the output directory, and not in the page.</span>
          )}
        </p>
      </div>
    </section>
  );
}
