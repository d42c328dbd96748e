// The form: which file, model and task, and what happens on Run.

import { json } from "./api.js";
import { chat, oneTask, wholeDocument } from "./calls.js";
import { Pictures } from "./pictures.js";
import { Sheet } from "./sheet.js";

const $ = (id) => document.getElementById(id);
const INPUTS = ["text", "region", "pages"];
const NUMBER = String.raw`\d+(?:\.\d+)?`;
const REGION = String.raw`\W*(${NUMBER})${String.raw`[\s,]+(${NUMBER})`.repeat(3)}\W*`;

let models = [];
let pictures = null;
let sheets = new Map();
let running = new AbortController();

const status = (text) => ($("status").textContent = text);
const fail = (error) => ($("error").textContent = error?.message ?? "");
const model = () => models[$("model").selectedIndex];
const action = () => actionsOf(model())[$("task").selectedIndex];
const region = () => $("region").value.match(`^${REGION}$`)?.slice(1).map(Number);

function actionsOf({ tasks, reads_documents }) {
  if (!tasks.length) return [{ name: "chat", input: "text", call: chat }];
  const whole = reads_documents ? [{ name: "document", input: "pages", call: wholeDocument }] : [];
  return [...whole, ...tasks.map((task) => ({ ...task, call: oneTask(task) }))];
}

function fields() {
  const { input } = action();
  const value = input === "region" ? region() : input && $(input).value;
  return { model: model().id, ...(value ? { [input]: value } : {}) };
}

// Keeps the task if the model has it. Else several pages, or a layout model, suggest `document`.
function listTasks(keep) {
  const names = actionsOf(model()).map(({ name }) => name);
  const tasks = model().tasks.map(({ name }) => name);
  const whole = pictures?.count > 1 || tasks.includes("layout");
  $("task").replaceChildren(...names.map((name) => new Option(name)));
  $("task").value = names.includes(keep) ? keep : whole || !tasks.length ? names[0] : tasks[0];
  refresh();
}

function refresh() {
  if (!models.length) return;
  const { input, call } = action();
  for (const name of INPUTS) $(name).disabled = $(name).parentElement.hidden = name !== input;
  $("sheets").classList.toggle("choosing", input === "region");
  sheets.get(0)?.showChosen(region());
  const file = call === chat ? fileToSend()?.name : (pictures?.file.name ?? "page.png");
  $("curl").textContent = call.curl(file, fields());
  $("python").textContent = call.python(file, fields());
}

const fileToSend = () => (model().reads_images ? pictures?.file : undefined);

function sheet(index) {
  if (!sheets.has(index)) {
    const made = new Sheet(pictures, index, pictures?.count > 1 ? `Page ${index + 1} of ${pictures.count}` : "");
    made.onDrag((box) => {
      $("region").value = box.join(", ");
      refresh();
    });
    sheets.set(index, made);
    $("sheets").append(made.element);
  }
  return sheets.get(index);
}

function clear(showFirstPage) {
  running.abort();
  fail(null);
  sheets = new Map();
  $("sheets").replaceChildren();
  $("empty").hidden = true;
  if (showFirstPage) sheet(0);
  refresh();
}

async function open(files) {
  if (!files.length) return;
  const opened = (pictures = new Pictures(files[0]));
  $("file").files = files;
  $("region").value = $("pages").value = "";
  clear(false);
  status(`Opening ${opened.file.name}…`);
  await opened.page(0);
  if (opened !== pictures) return;
  if (opened.count > 1 && models.length) listTasks("document");
  if (running.signal.aborted) {
    status("");
    sheet(0);
  }
}

async function loadModels() {
  models = (await json("v1/models")).data;
  $("model").replaceChildren(...models.map(({ id }) => new Option(id)));
  listTasks();
}

async function run() {
  if (!models.length) await loadModels();
  const { call } = action();
  if (!pictures && call !== chat) throw new Error("Choose a file first.");
  clear(!fields().pages);
  const { signal } = (running = new AbortController());
  // A run that was stopped must not write over the next one.
  const live = (function_) => (value) => (signal.throwIfAborted(), function_(value));
  const start = performance.now();
  status("Running…");
  $("stop").hidden = false;
  signal.onabort = () => ($("stop").hidden = true);
  try {
    await call.run(fileToSend(), fields(), { sheet: live(sheet), status: live(status) }, signal);
    live(status)(`Done in ${((performance.now() - start) / 1000).toFixed(1)} s.`);
  } catch (error) {
    if (signal.aborted) return;
    status("");
    fail(error);
  }
  $("stop").hidden = true;
}

$("region").pattern = REGION;
$("form").oninput = (event) => (event.target === $("model") ? listTasks($("task").value) : refresh());
$("form").onsubmit = (event) => {
  event.preventDefault();
  run().catch(fail);
};
$("stop").onclick = () => {
  running.abort();
  status("Stopped.");
  $("run").focus();
};
$("file").onchange = () => open($("file").files);
document.onpaste = (event) => open(event.clipboardData.files);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") open(event.dataTransfer.files);
};
for (const button of document.querySelectorAll("[data-copy]")) {
  button.onclick = () => {
    // navigator.clipboard is missing over plain HTTP, which is how a remote service is often reached.
    getSelection().selectAllChildren($(button.dataset.copy));
    status(document.execCommand("copy") ? "Copied." : "Selected. Press Ctrl+C to copy.");
  };
}
loadModels().catch(fail);
