// The queue beside the pictures, with its filters. Only the rows in sight exist, however long it is.

import { $, count, element, fileName, fill, number, tell, thumbnail } from "./dom.js";
import { capitalised, FOR_IMAGES, labelOf } from "./words.js";

const ROW_HEIGHT = 56;
const FILTERS = ["verdict", "product", "folder"];

export class List {
  #nodes = new Map();

  constructor(queue, drafts, { onFilter, onChoose }) {
    Object.assign(this, { queue, drafts, onChoose });
    for (const name of FILTERS) {
      $(`#filter-${name}`).onchange = ({ target }) => {
        target.blur(); // or the next key would change it again
        onFilter({ [name]: target.value });
      };
    }
    $("#list").onscroll = () => this.#drawRows();
    new ResizeObserver(() => this.#drawRows()).observe($("#list"));
  }

  /** So that the thumbnails are fetched again. */
  forget() {
    this.#nodes = new Map();
  }

  drawFilters() {
    for (const name of ["product", "folder"]) {
      const select = $(`#filter-${name}`);
      const values = [...new Set(["", ...this.queue.choices(name), this.queue.filters[name]])];
      select.parentElement.hidden = values.length < 3 && !this.queue.filters[name];
      // Filling an open menu would close it.
      const isSame = select.length === values.length && values.every((value, at) => select[at].value === value);
      if (!isSame) fill(select, values.map((value) => new Option(value || "All", value)));
      select.value = this.queue.filters[name];
    }
    const vocabularies = this.queue.vocabularies();
    for (const label of ["good", "bad"]) {
      tell($(`#filter-verdict [value=${label}]`), capitalised(vocabularies.map((words) => words[label]).join(" or ")));
    }
    tell($("#folder-word"), vocabularies.includes(FOR_IMAGES) ? "Folder" : "Slide");
    $("#filter-verdict").value = this.queue.filters.verdict;
  }

  /** With `follow`, it scrolls to the current row. */
  draw(follow) {
    const { shown, place, copies } = this.queue;
    const list = $("#list");
    const order = shown[0]?.slide ? "most suspicious first" : "most useful first";
    $("#position").textContent = shown.length ? `${number(place + 1)} of ${number(shown.length)}, ${order}` : "Nothing in the list";
    tell($("#copies"), copies ? `${count(copies, "file")} not listed: ${copies === 1 ? "a copy" : "copies"} of another image` : "");
    list.firstElementChild.style.height = `${shown.length * ROW_HEIGHT}px`;
    const top = place * ROW_HEIGHT;
    if (follow) list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + 2 * ROW_HEIGHT - list.clientHeight));
    this.#drawRows();
  }

  #drawRows() {
    const list = $("#list");
    const first = Math.floor(list.scrollTop / ROW_HEIGHT);
    const inSight = this.queue.shown.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1);
    this.#nodes = new Map(inSight.map((row, at) => [row.key + row.look, this.#row(row, first + at)]));
    fill(list.firstElementChild, ...this.#nodes.values());
  }

  #row(row, place) {
    const node = this.#nodes.get(row.key + row.look) ?? element("div.row", {}, thumbnail(row.key, row.look), element("div"));
    const verdict = this.queue.verdicts.get(row.key);
    fill(
      node.lastChild,
      fileName(row.slide ? row.folder : row.name),
      element(`span.tag.${row.reason.replaceAll(" ", "-")}`, {}, `${row.part ?? row.reason} `),
      verdict ? element(`span.badge.${verdict.label}`, {}, verdict.kind || labelOf(verdict)) : null,
      this.drafts.recordOf(row.key).isChanged ? element("span.badge.check", {}, "not saved") : null,
      row.unscored && row.reason === "suspicious" ? element("span.tag.check", {}, " not fully scored") : null,
    );
    node.title = row.slide ? row.name : `${row.folder}/${row.name}`;
    node.style.top = `${place * ROW_HEIGHT}px`;
    node.ariaCurrent = row === this.queue.current ? "true" : null;
    node.onclick = () => this.onChoose(row.key);
    return node;
  }
}
