import { formatCount } from "../../../lib/text.ts";
import type { Proposals } from "../../../transcript/events.ts";
import { formatChangeRange, formatExclusionLines, formatIdentifier } from "../../format.ts";
import type { TaskData } from "../types.ts";
import { ApplySection } from "./apply.tsx";
import { Attempts } from "./attempts.tsx";
import type { OverviewRow } from "./blocks.ts";
import { escapeInvisible, Fields, PullRequest, Section, Tag } from "./components.tsx";
import { Diff } from "./diff.tsx";
import { EntryView } from "./entry.tsx";
import { Audit, Checks, FileLink, Proof } from "./evidence.tsx";
import { Findings } from "./findings.tsx";
import { CodeBlock, Markdown } from "./markup.tsx";
import { buildLink } from "./route.ts";

export function Result({ row, rows, data }: { row: OverviewRow; rows: OverviewRow[]; data: TaskData }) {
  const { result, outputJson, review, files, failedCommands } = data;
  const { id, message, left_out, refused_hosts, proposals } = result;
  return (
    <>
      <TaskInputs data={data} rows={rows} />
      {failedCommands.length > 0 && (
        <Section title="The command that failed">
          {failedCommands.map((entry, index) => (
            <EntryView key={index} toggleKey={`${id}/command/${index}`} entry={entry} open />
          ))}
        </Section>
      )}
      {review && <Findings review={review} />}
      {message && !review && !isSameJson(outputJson, message) && (
        <Section title="The agent's message">
          <Markdown text={message} />
        </Section>
      )}
      {outputJson && (
        <Section title="Output">
          <CodeBlock text={outputJson} language="json" />
        </Section>
      )}
      <Checks data={data} />
      <Proof data={data} />
      <Audit data={data} />
      <Attempts data={data} />
      {proposals && <ProposalsSection proposals={proposals} />}
      {refused_hosts.length > 0 && (
        <Section title={`${formatCount(refused_hosts.length, "host")} refused`}>
          <pre>{refused_hosts.join("\n")}</pre>
        </Section>
      )}
      {left_out && (
        <Section title="Left out of the patch">
          <pre>{formatExclusionLines(left_out).join("\n")}</pre>
        </Section>
      )}
      <div id="at-changes" tabIndex={-1}>
        {row.patch && !result.verify && <ApplySection row={row} rows={rows} data={data} />}
        {files?.length ? (
          <Diff row={row} data={data} files={files} />
        ) : (
          !review && (
            <Section title="Changes">
              <p class="empty">{files ? "Nothing changed." : "The transcript holds no diff."}</p>
            </Section>
          )
        )}
      </div>
    </>
  );
}

/** With an output schema, the message duplicates the structured output. */
const isSameJson = (outputJson: string | undefined, message: string) =>
  outputJson?.replace(/\s/g, "") === message.replace(/\s/g, "");

/** The task's prompts, list item, dependencies, merge and pull request. */
function TaskInputs({ data, rows }: { data: TaskData; rows: OverviewRow[] }) {
  const { item, needs = [], merge, range, pull_request } = data.result;
  const fields = {
    Prompt: data.prompts.map(({ body }, index) => (
      // biome-ignore lint/a11y/noNoninteractiveTabindex: a long one scrolls
      <p key={index} class="verbatim" tabIndex={0}>
        {body}
      </p>
    )),
    Item: item && (
      <p>
        <code>{item.line}</code>, from the list {item.list}
      </p>
    ),
    Needs: needs.map(({ id }) =>
      rows.some((row) => row.id === id) ? (
        <a key={id} href={buildLink(id)}>
          {id}
        </a>
      ) : (
        <span key={id}>{id}</span>
      ),
    ),
    Change: range && `Up to ${range.head.slice(0, 8)}, ${formatChangeRange(range)}`,
    Merge: merge && (
      <p>
        The base <code>{merge.base.slice(0, 8)}</code> into <code>{merge.head.slice(0, 8)}</code>
      </p>
    ),
    Conflicts: merge?.conflicts.map((path) => <FileLink key={path} data={data} path={path} />),
    "Pull request": pull_request && (
      <p>
        <PullRequest record={pull_request} /> in {pull_request.repository}, as last recorded
      </p>
    ),
  };
  return (
    <div class="card assignment">
      <Fields fields={fields} />
    </div>
  );
}

function ProposalsSection({
  proposals: { change, labels, remove_labels, assignees, close, description, issue, issues, rerun, replies },
}: {
  proposals: Proposals;
}) {
  const renderMarkdown = (text: string | undefined) => text && <Markdown key={text} text={text} />;
  return (
    <Section title="What the agent proposed for GitHub">
      <Fields
        fields={{
          Title: change?.title,
          Body: renderMarkdown(change?.body),
          "The issue": change?.leaves_issue_open && "The change does not finish it.",
          Labels: labels?.map((label) => <Tag key={label}>{label}</Tag>),
          "Labels to remove": remove_labels?.map((label) => <Tag key={label}>{label}</Tag>),
          Assignees: assignees?.map((login) => <Tag key={login}>{login}</Tag>),
          "Close as": close && formatIdentifier(close),
          Description: renderMarkdown(description),
          "Its own issue": renderMarkdown(issue),
          Findings: issues?.map(({ title, body, path, line }, index) => (
            <div key={index}>
              <b>{title}</b> {path && <code>{escapeInvisible(line ? `${path}:${line}` : path)}</code>}
              {renderMarkdown(body)}
            </div>
          )),
          Rerun: rerun && "Run the failed jobs again.",
          ...Object.fromEntries(replies?.map(({ thread, body }) => [`Reply in ${thread}`, renderMarkdown(body)]) ?? []),
        }}
      />
    </Section>
  );
}
