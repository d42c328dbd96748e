// One page: its picture with regions drawn over it, beside its text and JSON.
// A model's words are only ever set as text, or as HTML that the service has cleaned.

import { json } from "./api.js";

const COLOURS = ["#d7263d", "#1b6ca8", "#1a7f37", "#8a3ffc", "#b35900", "#007d79", "#c2185b", "#5f6b00"];
const MOST_LABELS = 100; // more would hide the page; each region still has a tooltip

function colourOf(label) {
  const hash = [...label].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 0);
  return COLOURS[hash % COLOURS.length];
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  element.append(...children);
  return set(element, attributes);
}

const rectangle = ([x1, y1, x2, y2]) => ({ x: x1, y: y1, width: x2 - x1, height: y2 - y1 });
const caption = ({ label, score }) => `${label} ${score?.toFixed(2) ?? ""}`.trim();

export class Sheet {
  constructor(pictures, index, title) {
    this.element = document.getElementById("sheet").content.firstElementChild.cloneNode(true);
    this.canvas = this.part("svg");
    this.part("h2").textContent = title;
    this.element.classList.toggle("textual", !pictures);
    set(this.canvas, { "aria-label": `Page ${index + 1}, with the regions that were found` });
    this.picture = new Promise((resolve) => {
      const watcher = new IntersectionObserver((entries) => {
        if (!pictures || !entries.some((entry) => entry.isIntersecting)) return;
        watcher.disconnect();
        resolve(pictures.page(index).then((picture) => this.#showPicture(picture)));
      }, { rootMargin: "100%" });
      watcher.observe(this.element);
    });
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  #showPicture({ url, width, height, error }) {
    if (error) {
      this.part("figcaption").textContent = error;
      set(this.canvas, { hidden: "" });
    } else {
      this.#resize({ width, height });
      set(this.part("image"), { href: url, width, height });
    }
    return this.part("image");
  }

  #resize(size) {
    this.size = size;
    set(this.canvas, { viewBox: `0 0 ${size.width} ${size.height}` });
  }

  // `pictures` holds the boxes of the pictures that the Markdown names.
  async show({ text, markdown, size, regions = [], listed, pictures = {}, warning, reply }) {
    if (markdown && text) await this.#showMarkdown(text, pictures);
    else this.showText(text);
    if (size) this.#resize(size);
    // A run of lines or list items is labelled once, or each label would cover the line above.
    const labelled = (n) => regions.length <= MOST_LABELS && (listed || regions[n].label !== regions[n - 1]?.label);
    const shapes = regions.map((region, n) => this.#shape(region, labelled(n)));
    this.part(".regions").replaceChildren(...shapes);
    if (listed) this.part(".found").replaceChildren(...regions.map((r, n) => entry(r, shapes[n])));
    this.part(".warning").textContent = warning || (text || regions.length ? "" : "Nothing was found.");
    const details = this.part(".answer > details");
    details.lastElementChild.textContent = JSON.stringify(reply, null, 2).replace(
      /\[[-\d\s.,e]+\](?=,?$)/gm, // a list of numbers, kept on one line
      (numbers) => numbers.replace(/\n\s*/g, ""),
    );
    details.hidden = false;
    details.open = Boolean(listed);
  }

  showText(text) {
    this.part(".text").classList.add("plain");
    this.part(".text").textContent = text ?? "";
  }

  async #showMarkdown(markdown, boxes) {
    try {
      this.part(".text").innerHTML = (await json("playground/html", JSON.stringify({ markdown }))).html;
    } catch {
      this.showText(markdown);
    }
    this.picture.then((page) => {
      for (const image of this.element.querySelectorAll(".text img")) {
        if (!Object.hasOwn(boxes, image.alt)) continue;
        const { x, y, width, height } = rectangle(boxes[image.alt]);
        const crop = { viewBox: `${x} ${y} ${width} ${height}`, width, role: "img", "aria-label": image.alt };
        image.replaceWith(svg("svg", crop, svg("svg", { width: x + width, height: y + height }, page.cloneNode())));
      }
    });
  }

  #shape(region, labelled) {
    const [x1, y1, x2, y2] = region.box;
    const rings = region.polygons ?? [[x1, y1, x2, y1, x2, y2, x1, y2]];
    const colour = colourOf(region.label);
    const outline = svg("path", { d: rings.map((ring) => `M${ring.join(" ")}Z`).join(""), stroke: colour });
    const shape = svg("g", { fill: colour }, svg("title", {}, caption(region)), outline);
    const em = this.size.width / 50;
    const place = { x: x1, y: Math.max(y1 - em / 4, em), "font-size": em };
    if (labelled) shape.append(svg("text", place, region.label.slice(0, 60)));
    return shape;
  }

  // Calls back with [x1, y1, x2, y2], in pixels of the original, while a box is dragged.
  onDrag(report) {
    const place = (event) => {
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.canvas.getScreenCTM().inverse());
      const within = (value, most) => Math.round(Math.min(Math.max(value, 0), most));
      return [within(x, this.size.width), within(y, this.size.height)];
    };
    this.canvas.onpointerdown = (down) => {
      if (!this.size || !this.element.closest(".choosing")) return;
      const [x1, y1] = place(down);
      this.canvas.setPointerCapture(down.pointerId);
      this.canvas.onlostpointercapture = () => (this.canvas.onpointermove = null);
      this.canvas.onpointermove = (move) => {
        const [x2, y2] = place(move);
        report([Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)]);
      };
    };
  }

  showChosen(box) {
    const valid = box && box[0] < box[2] && box[1] < box[3];
    set(this.part(".chosen"), rectangle(valid ? box : [0, 0, 0, 0]));
  }
}

function entry(region, shape) {
  const item = document.createElement("li");
  item.textContent = caption(region) || "region";
  item.style.borderColor = colourOf(region.label);
  item.onpointerenter = item.onpointerleave = (event) => shape.classList.toggle("lit", event.type === "pointerenter");
  return item;
}
