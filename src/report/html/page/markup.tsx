// The only module that turns strings into HTML. micromark and highlight.js both escape their input.
import hljs from "highlight.js/lib/common";
import { micromark, type Options } from "micromark";
import { gfm, gfmHtml } from "micromark-extension-gfm";
import { useLayoutEffect, useRef } from "preact/hooks";
import { isHttpUrl } from "./components.tsx";

// Text over these limits is rendered verbatim: parsing can be quadratic in its length or its number of delimiters.
const MAX_LENGTH = 20_000;
const MAX_DELIMITERS = 1200;

const isWithinParseLimits = (text: string) =>
  text.length <= MAX_LENGTH && text.split(/[*_[>|~\n]|[-+.)][ \t]/).length <= MAX_DELIMITERS;

const UNDERSCORE = 95;

/** Disables underscore emphasis. In agent output, underscores are usually part of a name such as `__init__.py`. */
const literalUnderscores: NonNullable<Options["extensions"]>[number] = {
  text: {
    [UNDERSCORE]: {
      tokenize: (effects, ok) => (code) => {
        effects.enter("data");
        effects.consume(code);
        effects.exit("data");
        return ok;
      },
    },
  },
};

export function Markdown({ text }: { text: string }) {
  const containerRef = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => containerRef.current?.replaceChildren(renderMarkdown(text)), [text]);
  return isWithinParseLimits(text) ? <div class="prose" ref={containerRef} /> : <pre>{text}</pre>;
}

function renderMarkdown(text: string): DocumentFragment {
  // Template content is inert, so it loads no resources.
  const template = document.createElement("template");
  template.innerHTML = micromark(text, { extensions: [gfm(), literalUnderscores], htmlExtensions: [gfmHtml()] });
  const { content } = template;
  for (const image of content.querySelectorAll("img")) image.replaceWith(`[image: ${image.alt || "not loaded"}]`);
  for (const checkbox of content.querySelectorAll("input")) checkbox.replaceWith(checkbox.checked ? "☑" : "☐");
  // A wide table scrolls, so make it focusable for keyboard scrolling.
  for (const table of content.querySelectorAll("table")) table.tabIndex = 0;
  for (const link of content.querySelectorAll("a")) {
    const href = link.getAttribute("href") ?? "";
    if (isHttpUrl(href)) Object.assign(link, { title: href, target: "_blank", rel: "noopener noreferrer" });
    else link.replaceWith(...link.childNodes);
  }
  for (const code of content.querySelectorAll("pre > code")) {
    const html = highlightCode(code.textContent, code.className.replace("language-", ""));
    if (html) code.innerHTML = html;
  }
  return content;
}

const highlightCode = (text: string, language: string): string | undefined =>
  text.length <= MAX_LENGTH && hljs.getLanguage(language) ? hljs.highlight(text, { language }).value : undefined;

/** `language` is a language name or a file extension. An unknown one renders as plain text. */
export function HighlightedCode({ text, language }: { text: string; language: string }) {
  const html = highlightCode(text, language);
  return html ? <code dangerouslySetInnerHTML={{ __html: html }} /> : <code>{text}</code>;
}

export const CodeBlock = (props: { text: string; language: string }) => (
  <pre>
    <HighlightedCode {...props} />
  </pre>
);
