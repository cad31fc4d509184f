// The evidence for a task's status: checks, proof and audit.
import { formatCount } from "../../../lib/text.ts";
import { describeUntried } from "../../../transcript/proof.ts";
import type { TranscriptEntry } from "../../entries.ts";
import { formatUndetectedLocation, UNDETECTED_HEADING } from "../../undetected.ts";
import type { TaskData } from "../types.ts";
import { escapeInvisible, Fields, InlineText, Note, Section, Tag, UndetectedDescription } from "./components.tsx";
import { EntryView } from "./entry.tsx";
import { buildLink, getFileAnchor } from "./route.ts";

const CHECK_HEADINGS = {
  patch: { title: "Checks", note: "" },
  start: {
    title: "Checks before the agent",
    note: "These ran on the starting tree. No check ran on the patch.",
  },
  earlier_work: {
    title: "Checks on earlier work",
    note: "The agent went on after these ran, so they may not hold for the patch.",
  },
};

export function Checks({ data: { result, checks, checksRanOn, checkErrors, files } }: { data: TaskData }) {
  const { id, failed_before, flaky } = result;
  if (checks.length + checkErrors.length === 0) {
    const hasChanges = Boolean(files?.length);
    return (
      hasChanges && (
        <Section title="Checks">
          <p class="empty">No checks ran on the patch, so it is not verified.</p>
        </Section>
      )
    );
  }
  const { title, note } = CHECK_HEADINGS[checksRanOn];
  const ranOnPatch = checksRanOn === "patch";
  // A weakened check has the tone `bad`, but its output shows a pass.
  const hasFailed = (check: TranscriptEntry) => check.tone === "bad" && result.reason !== "checks_weakened";
  // Checks that did not run on the final patch get a neutral tone.
  const adjustTone = (check: TranscriptEntry): TranscriptEntry => (ranOnPatch ? check : { ...check, tone: "plain" });
  return (
    <Section title={title}>
      {note && result.status !== "skipped" && <Note>{note}</Note>}
      {checks.map((check, index) => (
        <EntryView
          key={index}
          toggleKey={`${id}/check/${index}`}
          entry={adjustTone(check)}
          open={hasFailed(check) && checksRanOn !== "start"}
        >
          {flaky?.includes(check.title) && <Tag tone="warn">flaky</Tag>}
          {checksRanOn !== "start" && failed_before?.includes(check.title) && (
            <Tag>{hasFailed(check) && "also "}failed before the change</Tag>
          )}
        </EntryView>
      ))}
      {checkErrors.map((title) => (
        <EntryView key={title} toggleKey="" entry={adjustTone({ kind: "notice", tone: "bad", title, body: "" })} />
      ))}
    </Section>
  );
}

const renderCodeList = (names: string[] = []) => names.map((name) => <code key={name}>{name}</code>);

/** Links to the file's diff, if the patch contains it. */
export function FileLink({ data, path, suffix = "" }: { data: TaskData; path: string; suffix?: string }) {
  const file = data.files?.find((change) => change.path === path || change.old_path === path);
  const name = <code>{escapeInvisible(path) + suffix}</code>;
  return file ? <a href={buildLink(data.result.id, "result", getFileAnchor(file.path))}>{name}</a> : name;
}

const PROOF_DESCRIPTIONS = {
  fail_to_pass: "A test or a check fails without the change, and passes with it.",
  pass_to_pass: "The checks pass, but nothing was shown to fail without the change.",
  changed_tests: "The checks pass only with the patch's own changes to the tests or to the checks.",
  not_exercised: "The checks also pass when the patch's source changes are broken.",
};

export function Proof({ data }: { data: TaskData }) {
  const { evidence, reason } = data.result;
  if (!evidence) return null;
  // A failed task has no `proof`. It has `evidence` if its checks passed.
  const proof = reason === "checks_weakened" ? "changed_tests" : data.result.proof;
  const { undetected = [], removed_assertions: removedAssertions = [], untried_hunks, no_tests_ran } = evidence;
  const hasGaps = [
    evidence.files.length,
    evidence.dropped.length,
    undetected.length,
    removedAssertions.length,
    untried_hunks,
    no_tests_ran,
  ].some(Boolean);
  if ((!proof || proof === "pass_to_pass") && !hasGaps) return null;
  return (
    <Section title="The proof">
      <Fields
        fields={{
          Proof: proof && PROOF_DESCRIPTIONS[proof],
          [proof === "changed_tests" ? "Tests that need them" : "Tests"]: renderCodeList(evidence.tests),
          Checks: renderCodeList(evidence.checks),
          "Changes to read": evidence.files.map((path) => <FileLink key={path} data={data} path={path} />),
          "Tests removed or skipped": renderCodeList(evidence.dropped),
          "Tests that ran": no_tests_ran && "None, as the test runner reports.",
          "Assertions removed": removedAssertions.map(({ path, line, text }, index) => (
            <p key={index} class="row">
              <FileLink data={data} path={path} suffix={`:${line}`} /> <code>{escapeInvisible(text)}</code>
            </p>
          )),
          [UNDETECTED_HEADING]: undetected.map((change, index) => (
            <p key={index} class="row">
              <FileLink data={data} path={change.path} suffix={formatUndetectedLocation({ ...change, path: "" })} />{" "}
              <UndetectedDescription change={change} />
            </p>
          )),
          "Not tried": describeUntried(evidence, escapeInvisible),
        }}
      />
    </Section>
  );
}

export function Audit({ data }: { data: TaskData }) {
  const { audit } = data.result;
  if (!audit) return null;
  const { model, objections, partial } = audit;
  return (
    <Section title="The audit">
      {!objections && <Note>{model} gave no answer that could be read, so the work is not verified.</Note>}
      {partial && <Note>The diff was too large, so the audit saw only a part of it.</Note>}
      {objections && (
        <p class="text">
          {model}
          {model === data.result.model && ", the agent's own model,"} read the diff without the agent's messages, and
          has {objections.length > 0 ? formatCount(objections.length, "objection") : "no objection"}.
        </p>
      )}
      {objections?.map(({ path, problem }, index) => (
        <Note key={index} tone="bad">
          <FileLink data={data} path={path} /> <InlineText text={problem} />
        </Note>
      ))}
    </Section>
  );
}
