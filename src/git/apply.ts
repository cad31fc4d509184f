/** Arguments that apply a patch exactly, regardless of the user's whitespace settings. */
export const APPLY_ARGS = ["apply", "--whitespace=nowarn", "--no-ignore-whitespace"];
