export const RUNNER_EMAIL = "runner@users.noreply.invalid";

/** Sets the runner as author and committer, regardless of the user's configuration. */
export const RUNNER_IDENTITY = {
  variables: {
    GIT_AUTHOR_NAME: "runner",
    GIT_AUTHOR_EMAIL: RUNNER_EMAIL,
    GIT_COMMITTER_NAME: "runner",
    GIT_COMMITTER_EMAIL: RUNNER_EMAIL,
  },
  settings: ["commit.gpgSign=false"],
};
