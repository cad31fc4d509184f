// Lets jest import a script or a prompt as text, as the bundler does.
export default { process: (text) => ({ code: `module.exports = ${JSON.stringify(text)};` }) };
