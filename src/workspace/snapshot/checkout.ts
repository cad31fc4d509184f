import path from "node:path";
import type { RepositoryLocation } from "../../git/location.ts";
import type { GitPath } from "../../lib/git-paths.ts";
import type { FileListing } from "./listing.ts";
import type { StartingTree } from "./starting-tree.ts";

export interface LocalRepository extends RepositoryLocation {
  /** Its directory in the checkout: "", or a path with a trailing slash. */
  prefix: GitPath;
  head: string | null;
  branch: GitPath | null;
  /** The commit id of each submodule in its index, by path. An older recovery record lacks it. */
  gitlinks?: Record<GitPath, string>;
}

/** A checkout's state, shared by tasks that start together. Serialized for recovery: keep the property names. */
export interface CheckoutSnapshot extends RepositoryLocation, Pick<StartingTree, "uncommittedStats"> {
  /** The snapshot's directory in scratch space. Only its `store` is visible to commands. */
  folder: string;
  head: string | null;
  branch: string | null;
  /** A fingerprint of the starting tree. */
  tree: string;
  uncommitted: boolean;
  /** A private git directory without the checkout's hooks or filters, for creating and applying patches. */
  store: string;
  /** The object directories that `files` may refer to, other than the store's. */
  objectDirs: string[];
  files: FileListing;
  /** A file whose ctime is before this timestamp matches the starting tree. */
  takenAt: number;
  /** The files and directories that git ignores. */
  ignored: GitPath[];
  ignoredFolders: GitPath[];
  /** The output directory, relative to `root`. */
  out: GitPath;
  /** Outermost first. */
  repositories: LocalRepository[];
  /** Absolute paths in git directories that did not exist, and must not appear in a workspace later. */
  absentFromGit: GitPath[];
  /** The files that a filter keeps encrypted in the repository. */
  encrypted: GitPath[];
  /** The names of the filters that encrypt. */
  encryptingFilters: string[];
  /** The path prefix of each repository, outermost first: "", then directories with a trailing slash. */
  repositoryFolders: GitPath[];
  /** Absolute paths of the private files and directories to hide. */
  credentials: string[];
  /** The sanitized content of git's config files, by absolute path. */
  configs: Record<string, string>;
  /** Whether the index tracks the executable bit (`core.fileMode`). */
  tracksModes: boolean;
  /** Set if a path has another owner or group, so that the checkout cannot be overlaid. */
  ownershipError?: string | undefined;
}

export const getStoreDirectory = (directory: string): string => path.join(directory, "git");
