// The interface between `init` and a language's toolchain, implemented by the files in toolchains/.

import type { MirrorSettings } from "./mirrors.ts";
import type { ProjectFiles } from "./project-files.ts";
import type { Tool, ToolVersions } from "./versions.ts";

export type WorkflowStep =
  | { uses: string; with?: Record<string, string> }
  | { run: string; "working-directory"?: string; env?: Record<string, string> };

export interface PackageRegistry {
  /**
   * A Bash script that runs in an empty sandbox directory and executes no repository code. It prints the registry URL,
   * or makes the tool fetch a package with an empty cache so that the proxy records the hosts.
   */
  probeScript?: string;
  mirror?: MirrorSettings | undefined;
  /** The hosts listed in the lock file and the project's config files. */
  lockedHosts?: string[];
}

/** What a language's manifest in one directory implies. */
export interface Toolchain {
  name: string;
  /** The usual commands that install the dependencies, for a job that has none. */
  setup: string[];
  /** Whether `setup` runs in the repository root, because the directory is a member of a workspace. */
  isWorkspaceMember?: boolean;
  /** The usual commands that run the tests. Empty if the project has no tests. */
  checks: string[];
  /** Returns the command for the project's script or target `name`, if it has one. */
  findScript?(name: string): string | undefined;
  /** Returns globs for every file that the setup command `line` reads, or undefined if it may read any file. */
  findSetupInputs?(line: string): string[] | undefined;
  /** The tool versions that the manifest or a version file names. */
  declaredVersions?: ToolVersions;
  /** Undefined if setup installs no packages. */
  registry?: PackageRegistry | undefined;
  /** Workflow steps that install a package manager on a GitHub runner, unless one of CI's steps matches `pattern`. */
  bootstrap?: { run: string; pattern: RegExp } | undefined;
}

export interface Language {
  /** Matches a command that runs one of the language's tools. */
  programPattern: RegExp;
  /** Matches a command that makes `Toolchain.setup` unnecessary. */
  installPattern?: RegExp;
  detect(files: ProjectFiles, rootFiles: ProjectFiles): Toolchain | undefined;
  /** Returns the workflow step that installs the language, in the version that CI uses. */
  createWorkflowStep?(files: ProjectFiles, versions: ToolVersions): WorkflowStep | undefined;
}

/** Returns the first version that `pattern` captures in `text`. The default pattern reads a version file. */
export function findDeclaredVersion(tool: Tool, text: string, pattern = /^v?(\d[\d.]*)/): ToolVersions {
  const version = pattern.exec(text)?.[1];
  return version ? { [tool]: version } : {};
}

/** Returns the version input for `actions/setup-*`: CI's `version`, else the first of `versionFiles`, else the default. */
export function getVersionInputs(
  tool: string,
  version: string | undefined,
  { has, directory }: ProjectFiles,
  versionFiles: string[],
  defaultVersion: string,
): Record<string, string> {
  const file = version ? undefined : versionFiles.find(has);
  if (!file) return { [`${tool}-version`]: version ?? defaultVersion };
  return { [`${tool}-version-file`]: directory === "." ? file : `${directory}/${file}` };
}
