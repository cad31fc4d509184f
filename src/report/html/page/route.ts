// Hash routing: #/ is the overview, #/<id> a task's result, and #/<id>/<tab>/<anchor> a position in a task.
// Filter, sort and search parameters follow a `?`. Other UI state is stored in `history.state`.

import { useLayoutEffect, useState } from "preact/hooks";
import { readScrollPosition, type ScrollPosition, type SearchPosition } from "./scroll.ts";

/** Overview parameters, which every link preserves. */
const LIST_PARAMS = ["show", "q", "sort"] as const;
type ParamName = (typeof LIST_PARAMS)[number] | "find" | "kind";

export interface Route {
  id: string;
  tab: string;
  anchor: string;
  params: URLSearchParams;
  /** Set after a navigation, but not after a search or filter change. */
  navigation?: {
    from: Route | undefined;
    /** The scroll position to restore after Back or a reload. */
    scroll: ScrollPosition | undefined;
  };
  /** Set when a search has just been cleared. */
  searchPosition?: SearchPosition | undefined;
}

/** Toggle states, such as expanded entries and the theme. */
const toggles: Record<string, boolean> = history.state?.toggles ?? {};
let route = parseRoute(undefined);
let onRouteChange = (_route: Route) => {};

export function decodeUrlComponent(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    // Invalid percent-encoding is returned unchanged.
    return part;
  }
}

function parseRoute(from: Route | undefined): Route {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [id = "", tab = "", ...anchor] = path.split("/").map(decodeUrlComponent);
  const navigation = { from: from && { ...from, navigation: undefined }, scroll: history.state?.scroll };
  return { id, tab, anchor: anchor.join("/"), params: new URLSearchParams(query.join("?")), navigation };
}

function formatHash(parts: string[], params: URLSearchParams): string {
  const path = parts.filter(Boolean).map((part) => encodeURIComponent(part.toWellFormed()));
  return `#/${path.join("/")}${params.size > 0 ? `?${params}` : ""}`;
}

export const getRoute = (): Route => route;
export const getParam = (name: ParamName): string => route.params.get(name) ?? "";

export const getFileAnchor = (path: string): string => `file-${path}`;

/** Returns the URL of the overview, or of a task id, tab and anchor. */
export function buildLink(...parts: string[]): string {
  return formatHash(parts, new URLSearchParams(LIST_PARAMS.filter(getParam).map((name) => [name, getParam(name)])));
}

/** Like `buildLink`, but clears the filter and search. */
export const buildUnfilteredLink = (...parts: string[]): string =>
  formatHash(parts, new URLSearchParams({ show: "all", ...(getParam("sort") && { sort: getParam("sort") }) }));

/** Like `buildLink`, but also preserves the search within the task. */
export const buildSearchLink = (...parts: string[]): string => formatHash(parts, route.params);

/** Replaces the current URL. Drops the anchor, since a search or filter may hide its target. */
export function setParam(name: ParamName, value: string, searchPosition?: SearchPosition): void {
  if (searchPosition) toggles[searchPosition.key] = true;
  const params = new URLSearchParams(route.params);
  if (value) params.set(name, value);
  else params.delete(name);
  route = { id: route.id, tab: route.tab, anchor: "", params, searchPosition };
  saveHistoryState(formatHash([route.id, route.tab], params));
  onRouteChange(route);
}

function saveHistoryState(url?: string): void {
  try {
    history.replaceState({ scroll: readScrollPosition(), toggles }, "", url);
  } catch {
    // Browsers throw when `replaceState` is called too often. The page works without it.
  }
}

function updateRoute(): void {
  route = parseRoute(route);
  onRouteChange(route);
}

/** Intercepts internal links, to save the scroll position first and to handle a link to the current URL. */
function onClick(event: MouseEvent): void {
  const href = (event.target as Element).closest("a[href^='#/']")?.getAttribute("href");
  if (!href || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  saveHistoryState();
  history[href === location.hash ? "replaceState" : "pushState"]({ toggles }, "", href);
  updateRoute();
}

/** For the root component, which re-renders on every route change. */
export function useRoute(): Route {
  onRouteChange = useState(route)[1];
  useLayoutEffect(() => {
    let timer: number | undefined;
    history.scrollRestoration = "manual";
    addEventListener("popstate", updateRoute);
    addEventListener("click", onClick);
    addEventListener("scroll", () => {
      clearTimeout(timer);
      timer = setTimeout(saveHistoryState, 100);
    });
  }, []);
  return route;
}

/** Like `useState`, but the value persists across navigation and reloads. */
export function useToggle(key: string, defaultValue: boolean): [boolean, (isOn: boolean) => void] {
  const [, setCount] = useState(0);
  const value = toggles[key] ?? defaultValue;
  function setToggle(isOn: boolean) {
    if (isOn === (toggles[key] ?? defaultValue)) return;
    toggles[key] = isOn;
    saveHistoryState();
    setCount((count) => count + 1);
  }
  return [value, setToggle];
}

/** Sets several toggles with one re-render. */
export function setToggles(keys: string[], isOn: boolean): void {
  for (const key of keys) toggles[key] = isOn;
  setParam("find", getParam("find"));
}
