/**
 * Replaces `string-width` in the bundle. Yargs measures only the help text, which is ASCII, and that
 * package's Unicode tables take longer to load than the rest of the CLI.
 */
export default (text: string): number => text.length;
