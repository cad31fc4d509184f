# shellcheck shell=bash
# Prepended to each script of `createPrivateGit`, with the GIT_ variables set. It preserves the arguments.
set -e
[[ -d $GIT_OBJECT_DIRECTORY ]] || mkdir "$GIT_OBJECT_DIRECTORY"
# Scripts are serialized, so a lock file is stale. Git leaves one if it crashes, as when a file is truncated mid-read.
[[ ! -e $GIT_INDEX_FILE.lock ]] || rm -rf "$GIT_INDEX_FILE.lock"
