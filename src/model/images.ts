// Lists and replaces the images in a history, and identifies the one that a server rejected.

import { imageMeta } from "image-meta";
import { runIgnoringErrors } from "../lib/errors.ts";
import { type ContentPart, getContentParts, type HistoryItem, isImage, isToolOutput } from "../transcript/items.ts";

type Image = Extract<ContentPart, { type: "input_image" }>;

function mapImages(item: HistoryItem, transform: (image: Image) => ContentPart): HistoryItem {
  if (item.type === "message" && getContentParts(item.content).some(isImage)) {
    return { ...item, content: getContentParts(item.content).map((part) => (isImage(part) ? transform(part) : part)) };
  }
  if (isToolOutput(item) && getContentParts(item.output).some(isImage)) {
    return { ...item, output: getContentParts(item.output).map((part) => (isImage(part) ? transform(part) : part)) };
  }
  return item;
}

/** At any other detail level, OpenAI's newer models reject a large image instead of downscaling it. */
export const setHighImageDetail = (item: HistoryItem): HistoryItem =>
  mapImages(item, (image) => ({ detail: "high", ...image }));

/** Replaces each image for which `getReplacementText` returns a string. */
export const replaceImages = (
  items: readonly HistoryItem[],
  getReplacementText: (url: string) => string | false,
): HistoryItem[] =>
  items.map((item) =>
    mapImages(item, (image) => {
      const text = getReplacementText(image.image_url);
      return text ? { type: "input_text", text } : image;
    }),
  );

/** Returns the images' `data:` URLs, oldest first. */
export const listImageUrls = (items: readonly HistoryItem[]): string[] =>
  items
    .flatMap((item) =>
      item.type === "message" ? getContentParts(item.content) : isToolOutput(item) ? getContentParts(item.output) : [],
    )
    .filter(isImage)
    .map((image) => image.image_url);

export function splitDataUrl(url: string): { mediaType: string; base64: string } {
  const comma = url.indexOf(",");
  return { mediaType: url.slice("data:".length, comma).replace(";base64", ""), base64: url.slice(comma + 1) };
}

const TOO_MANY_PIXELS = /patches after processing/i;
const DIMENSIONS_TOO_LARGE = /image dimensions/i;
const TOO_MANY_BYTES = /image.{0,30}(exceeds|too.large)/i;
const UNREADABLE = /(valid|unsupported|process) image|image.{0,20}(format|media type)|^(?!\w*support)\w*image\w* /i;

/** Servers have no common way to identify the rejected image, so this returns the most likely one. */
export function findRejectedImage(errorText: string, urls: string[]): string | undefined {
  const findLargest = (getSize: (url: string) => number) =>
    urls
      .map((url) => ({ url, size: getSize(url) }))
      .sort((a, b) => a.size - b.size)
      .at(-1)?.url;
  if (TOO_MANY_PIXELS.test(errorText) || DIMENSIONS_TOO_LARGE.test(errorText)) {
    return findLargest((url) => {
      const bytes = Buffer.from(splitDataUrl(url).base64, "base64");
      const { width = 0, height = 0 } = runIgnoringErrors(() => imageMeta(bytes)) ?? {};
      return TOO_MANY_PIXELS.test(errorText) ? width * height : Math.max(width, height);
    });
  }
  if (TOO_MANY_BYTES.test(errorText)) return findLargest((url) => url.length);
  return UNREADABLE.test(errorText) ? urls.at(-1) : undefined;
}
