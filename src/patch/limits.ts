/** The limit on the total size of one patch's files. */
export const MAX_CHANGED_BYTES = 200 << 20;

/** The limit on a patch's size. A patch contains the old and the new content, in base 85 for a binary file. */
export const MAX_PATCH_BYTES = 2.5 * MAX_CHANGED_BYTES;
