// The three kinds of call. Each runs itself, and spells itself as curl and as Python.

import { events, form, json, storedKey } from "./api.js";

const BASE = new URL(".", location).href.replace(/\/$/, "");
const CUT = "The answer was cut, looped, or could not all be parsed. What was complete is shown.";

const shell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
const literal = (value) => JSON.stringify(value);
const keywords = (fields) => Object.entries(fields).map(([name, value]) => `, ${name}=${literal(value)}`).join("");
const client = `from vlmserve import Client\n\nclient = Client(${literal(BASE)})\n`;
const corners = (at) => [at.top_left_x, at.top_left_y, at.bottom_right_x, at.bottom_right_y];

function curl(path, ...options) {
  const key = storedKey() ? [`-H "Authorization: Bearer $VLMSERVE_API_KEY"`] : [];
  return [`curl ${shell(`${BASE}/${path}`)}`, ...key, ...options].join(" \\\n  ");
}

// With -F, a value that starts with @ or < would name a file, and a file's name ends at a semicolon.
function curlForm(path, field, name, fields) {
  const strings = [...form(fields)].map(([key, value]) => `${key}=${value}`);
  const file = `${field}=@"${name.replace(/["\\]/g, "\\$&")}"`;
  return curl(path, `-F ${shell(file)}`, ...strings.map((text) => `--form-string ${shell(text)}`));
}

export const oneTask = ({ name, markdown }) => ({
  curl: (file, fields) => curlForm("v1/tasks", "image", file, { task: name, ...fields }),
  python: (file, fields) =>
    `${client}result = client.run(${literal(name)}, ${literal(file)}${keywords(fields)})\nprint(result.text, result.regions)`,

  async run(file, fields, view, signal) {
    const reply = await json("v1/tasks", form({ image: file, task: name, ...fields }), signal);
    const [{ text, regions, partial }] = reply.results;
    const warning = partial && CUT;
    await view.sheet(0).show({ text, markdown, size: reply.image, regions, listed: !markdown, warning, reply });
  },
});

export const wholeDocument = {
  curl: (file, fields) => curlForm("v1/ocr", "document", file, fields),
  python: (file, fields) =>
    `${client}for page in client.ocr(${literal(file)}${keywords(fields)}).pages:\n    print(page.markdown)`,

  async run(file, fields, view, signal) {
    for await (const { pages: [page], usage_info: usage } of events("v1/ocr", form({ document: file, stream: true, ...fields }), signal)) {
      await view.sheet(page.index).show({
        text: page.markdown,
        markdown: true,
        size: page.dimensions,
        regions: page.blocks?.map((block) => ({ label: block.type, box: corners(block) })),
        pictures: Object.fromEntries(page.images.map((image) => [image.id, corners(image)])),
        warning: page.status === "blank" && "This page is blank.",
        reply: page,
      });
      view.status(`Read ${usage.pages_processed} of ${usage.pages_total} pages…`);
    }
  },
};

function conversation({ model, text }, url) {
  const image = url ? [{ type: "image_url", image_url: { url } }] : [];
  return { model, messages: [{ role: "user", content: [...image, { type: "text", text }] }] };
}

// A chat's JSON, split where the image's base64 goes.
function aroundImage(fields) {
  const body = literal(conversation(fields, "data:;base64,"));
  const at = body.indexOf('"url":"data:;base64,"') + '"url":"data:;base64,'.length;
  return [body.slice(0, at), body.slice(at)];
}

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(file);
  });

export const chat = {
  curl(file, fields) {
    if (!file) return curl("v1/chat/completions", `-d ${shell(literal(conversation(fields)))}`);
    const [before, after] = aroundImage(fields).map(shell);
    // Piped, since an image is longer than an argument may be. curl drops base64's line ends.
    return `{ printf %s ${before}; base64 < ${shell(file)}; printf %s ${after}; } |\n${curl("v1/chat/completions", "-d @-")}`;
  },
  python(file, fields) {
    const [before, after] = aroundImage(fields);
    const request = file ? `${before}" + image + "${after}` : literal(conversation(fields));
    return [
      `import ${file ? "base64, os, pathlib" : "os"}\nfrom openai import OpenAI\n`,
      ...(file ? [`image = base64.b64encode(pathlib.Path(${literal(file)}).read_bytes()).decode()`] : []),
      `request = ${request}`,
      `client = OpenAI(base_url=${literal(`${BASE}/v1`)}, api_key=os.environ.get("VLMSERVE_API_KEY", "none"))`,
      "print(client.chat.completions.create(**request).choices[0].message.content)",
    ].join("\n");
  },

  async run(file, fields, view, signal) {
    const body = { ...conversation(fields, file && (await dataUrl(file))), stream: true };
    let text = "";
    let reason;
    for await (const { choices: [choice] } of events("v1/chat/completions", literal(body), signal)) {
      view.sheet(0).showText((text += choice.delta.content));
      reason = choice.finish_reason;
    }
    const reply = { content: text, finish_reason: reason };
    await view.sheet(0).show({ text, warning: reason !== "stop" && CUT, reply });
  },
};
