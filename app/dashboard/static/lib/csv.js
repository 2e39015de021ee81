// A list, whole, as a CSV file.

import { getFile } from "./api.js";
import { toast } from "./dialog.js";
import { h } from "./dom.js";
import { bytes, cut } from "./format.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";

const KEPT_MS = 60000;

async function download(name, names, query) {
  toast("Fetching the file…", "info");
  try {
    const file = await getFile(names, { ...query, format: "csv" });
    const href = URL.createObjectURL(file);
    h("a", { href, download: `${cut(name, 50)}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
    toast(`Downloaded ${bytes(file.size)}.`);
  } catch (error) {
    toast(`Not downloaded: ${error.message}`, "critical");
  }
}

export const csvButton = (name, names, query) =>
  button([icon("download"), "CSV"], () => download(name, names, query),
    { "aria-label": "Download CSV", title: "Download all of these as CSV", "data-id": "csv" });
