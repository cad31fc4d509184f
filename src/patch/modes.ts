// Git's file modes, in trees and in patch headers.

export const SYMLINK_MODE = "120000";
/** A submodule's commit. */
export const GITLINK_MODE = "160000";
