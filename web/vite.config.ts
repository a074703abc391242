import { defineConfig } from "vite";

// The server embeds these files by name, so the names hold no hash. Paths are relative, for proxies that add a prefix.
export default defineConfig({
  base: "./",
  build: {
    modulePreload: false,
    chunkSizeWarningLimit: 700,
    license: { fileName: "ui/licenses.txt" },
    rolldownOptions: {
      checks: { moduleLevelDirective: false },
      output: { entryFileNames: "ui/page.js", assetFileNames: "ui/page[extname]" },
    },
  },
});
