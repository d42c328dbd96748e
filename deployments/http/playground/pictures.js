// A file's pages as pictures. The service draws a few at a time, and only those that are looked at.

import { form, json } from "./api.js";

export class Pictures {
  #pages = {};
  #busy = Promise.resolve();
  count = 1;

  constructor(file) {
    this.file = file;
  }

  // Resolves to {url, width, height}, or to {error}.
  page(index) {
    return (this.#busy = this.#busy.then(async () => {
      if (index in this.#pages) return this.#pages[index];
      try {
        const reply = await json("playground/pages", form({ document: this.file, page: index }));
        this.count = reply.count;
        return Object.assign(this.#pages, reply.pages)[index];
      } catch (error) {
        return { error: error.message };
      }
    }));
  }
}
