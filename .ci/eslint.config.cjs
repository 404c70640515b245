// "make lint" puts the linters' modules on NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["internal/**"], languageOptions: { globals: globals.browser } },
  { files: ["interop/**", ".ci/**"], languageOptions: { globals: globals.node } },
];
