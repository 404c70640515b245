// "make lint" puts the linters' modules on NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");
const typescript = require("typescript-eslint");

module.exports = [
  js.configs.recommended,
  { files: ["internal/**"], languageOptions: { globals: globals.browser } },
  { files: ["interop/**", "bench/**", ".ci/**"], languageOptions: { globals: globals.node } },
  ...typescript.configs.strict.map((config) => ({ ...config, files: ["**/*.ts", "**/*.mts"] })),
];
