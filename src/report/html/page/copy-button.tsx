import { useEffect, useState } from "preact/hooks";

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [statusMessage, setStatusMessage] = useState("");
  useEffect(() => setStatusMessage(""), [text]);
  async function copyText() {
    try {
      await navigator.clipboard.writeText(text);
      setStatusMessage("Copied.");
    } catch {
      // The Clipboard API is unavailable over plain HTTP.
      setStatusMessage("The browser refused. Select the text, and copy it.");
    }
  }
  return (
    <>
      <button type="button" class="button" onClick={copyText}>
        Copy the {label}
      </button>
      <span class="plain" role="status">
        {statusMessage}
      </span>
    </>
  );
}
