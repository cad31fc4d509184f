// A review's findings. Their text is rendered as plain text, never as Markdown.
import { formatCount } from "../../../lib/text.ts";
import type { Tone } from "../../format.ts";
import { type DiffLine, isInLineRange } from "../patch.ts";
import type { FindingData, ReviewData } from "../review.ts";
import { CodeLines } from "./code-lines.tsx";
import { escapeInvisible, InlineText, Note, Section } from "./components.tsx";
import { CopyButton } from "./copy-button.tsx";

const SEVERITY_TONES: Record<FindingData["severity"], Tone> = {
  critical: "bad",
  high: "bad",
  medium: "warn",
  low: "plain",
};

export const Findings = ({ review: { summary, findings, withdrawn } }: { review: ReviewData }) => (
  <>
    <Section title="The review">
      {[summary, ...withdrawn.map((reason) => `An earlier finding is withdrawn: ${reason}`)].map((text) => (
        <p key={text} class="text">
          <InlineText text={text} />
        </p>
      ))}
    </Section>
    <section>
      <h2>{findings.length > 0 ? formatCount(findings.length, "finding") : "No findings"}</h2>
      {findings.map((finding, index) => (
        <FindingView key={index} finding={finding} />
      ))}
    </section>
  </>
);

function FindingView({ finding }: { finding: FindingData }) {
  const { path, line, severity, title, body, suggestion, location, code, omittedLineCount } = finding;
  const suggestedLines = suggestion
    ?.split("\n")
    .map((text, index): DiffLine => ({ kind: "added", text, new: line + index }));
  return (
    <article class="finding card">
      <h3 tabIndex={-1} data-stop>
        <span class={`badge ${SEVERITY_TONES[severity]}`}>{severity}</span>
        <span>
          <InlineText text={title} />
        </span>
        <code>{escapeInvisible(location)}</code>
      </h3>
      {code.length > 0 ? (
        <CodeLines lines={code} path={path} isFlagged={(diffLine) => isInLineRange(diffLine, finding)} />
      ) : (
        <p class="empty">These lines are not in the diff that the transcript holds.</p>
      )}
      {code.length > 0 && omittedLineCount > 0 && (
        <Note>This excerpt omits {formatCount(omittedLineCount, "line")} of the finding.</Note>
      )}
      <p class="text">
        <InlineText text={body} />
      </p>
      {suggestion === "" && <p class="text">Suggestion: remove these lines.</p>}
      {suggestion && suggestedLines && (
        <div class="suggestion">
          <p class="actions">
            <b>Suggestion</b> <CopyButton text={suggestion} label="suggestion" />
          </p>
          <CodeLines lines={suggestedLines} path={path} />
        </div>
      )}
    </article>
  );
}
