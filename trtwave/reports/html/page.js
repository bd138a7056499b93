// Runs the tables and opens the views. Text from a source is only ever set as textContent.
"use strict";

const PAGE_ROWS = 20;
const LONG_TEXT = 20;

const digits = (value) => String(Number(value.toPrecision(4)));
const FORMATS = {
  text: String,
  operation: String,
  kernel: String,
  number: (value) => value.toLocaleString("en", { maximumFractionDigits: 1 }),
  time: (ms) => (ms !== 0 && Math.abs(ms) < 0.1 ? `${digits(ms * 1000)} us` : `${digits(ms)} ms`),
  percent: (fraction) => `${fraction < 0 ? "" : "+"}${(fraction * 100).toFixed(1)}%`,
  bytes: (count) => {
    const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
    return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
  },
};

const dataOf = (element) => JSON.parse(element.querySelector("script").textContent);
const isEmpty = (cell) => cell === null || cell === undefined || cell === "";
const collator = new Intl.Collator("en", { numeric: true });
const newState = () => ({ search: "", menus: {}, unused: false, sort: null });
const add = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));

// The tables' filters and sorts, by id. They are copied into every entry of the history, so a reload keeps them.
const settings = history.state ?? {};
const saveSettings = () => history.replaceState(settings, "");

function runTable(root, table, id) {
  root.replaceChildren(document.querySelector("#table").content.cloneNode(true));
  const part = (selector) => root.querySelector(selector);
  const [search, unused, body] = [part("[type=search]"), part("[type=checkbox]"), part("tbody")];
  const { rows } = table;
  const columns = Object.entries(table.columns)
    .map(([title, format], index) => ({ title, format, index }))
    .filter(({ index }) => rows.some((row) => !isEmpty(row.cells[index])));
  const menus = columns.filter(({ title }) => table.menus.includes(title)).map(makeMenu);
  const textOf = ({ cells }) => cells.filter((cell) => typeof cell === "string").join(" ");
  const words = new Map(rows.map((row) => [row, textOf(row).toLowerCase()]));
  const state = id ? (settings[id] ??= newState()) : newState();
  let limit = PAGE_ROWS;

  function makeMenu({ title, index }) {
    const menu = Object.assign(document.createElement("select"), { ariaLabel: title, autocomplete: "off" });
    menu.oninput = () => (state.menus[title] = menu.value);
    search.before(menu);
    return { menu, title, index };
  }

  function draw() {
    const wanted = state.search.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => wanted.every((word) => words.get(row).includes(word)));
    const selected = (row, { title, index }) => !state.menus[title] || row.cells[index] === state.menus[title];
    const visible = (row) => state.unused || !row.unused;
    // A menu lists only the values that give rows under the other filters.
    for (const each of menus) {
      const offered = found.filter((row) => visible(row) && menus.every((other) => other === each || selected(row, other)));
      const values = new Set([...offered.map((row) => row.cells[each.index]), state.menus[each.title]]);
      each.menu.replaceChildren(new Option(`${each.title}: any`, ""));
      for (const value of values) if (!isEmpty(value)) each.menu.add(new Option(value, value));
      each.menu.value = state.menus[each.title] ?? "";
    }
    const matching = found.filter((row) => menus.every((menu) => selected(row, menu)));
    const shown = matching.filter(visible);
    if (state.sort) shown.sort(compareRows);
    for (const { header, title } of columns) header.ariaSort = state.sort?.title === title ? state.sort.order : null;
    body.replaceChildren();
    for (const row of shown.slice(0, limit)) {
      const line = add(body, "tr", { className: row.chosen ? "chosen" : "" });
      for (const { format, index } of columns) {
        const textContent = isEmpty(row.cells[index]) ? "" : FORMATS[format](row.cells[index]);
        const cell = add(line, "td", { className: textContent.length > LONG_TEXT ? `${format} long` : format });
        if (format === "operation" && !isEmpty(row.view)) add(cell, "a", { textContent, href: `#view-${row.view}` });
        else cell.textContent = textContent;
      }
    }
    const hidden = matching.length - shown.length;
    const count = `${FORMATS.number(body.rows.length)} of ${FORMATS.number(shown.length)} rows`;
    part("output").textContent = count + (hidden ? `; ${FORMATS.number(hidden)} more in unused formats` : "");
    part(".more").hidden = shown.length <= limit;
  }

  function compareRows(...pair) {
    const [a, b] = pair.map((row) => row.cells[Object.keys(table.columns).indexOf(state.sort.title)]);
    if (isEmpty(a) || isEmpty(b)) return isEmpty(a) - isEmpty(b);
    return (state.sort.order === "ascending" ? 1 : -1) * (typeof a === "number" ? a - b : collator.compare(a, b));
  }

  function change(changes) {
    Object.assign(state, changes);
    saveSettings();
    draw();
  }

  part("details").open = !table.folded;
  part("h3").textContent = part("table").ariaLabel = table.title;
  part(".caption").textContent = table.caption;
  part("label").hidden = !rows.some((row) => row.unused);
  part(".controls").hidden = !id && rows.length <= PAGE_ROWS;
  const headers = part("thead").insertRow();
  for (const column of columns) {
    const { title, format } = column;
    const order = () => (column.header.ariaSort === "ascending" ? "descending" : "ascending");
    column.header = add(headers, "th", { className: format, onclick: () => change({ sort: { title, order: order() } }) });
    add(column.header, "button", { textContent: title });
  }
  [search.value, unused.checked] = [state.search, state.unused];
  part(".controls").oninput = () => {
    limit = PAGE_ROWS;
    change({ search: search.value, unused: unused.checked });
  };
  part(".more").onclick = () => {
    limit *= 4;
    draw();
  };
  draw();
}

// The address names the open view, so that a view can be linked to, and Back closes it.
const dialog = document.querySelector("dialog");
const views = dataOf(dialog);
const viewInAddress = () => views[location.hash.match(/^#view-(\d+)$/)?.[1]];

function showView() {
  const [view, root] = [viewInAddress(), dialog.querySelector(".views")];
  saveSettings();
  root.replaceChildren();
  if (!view) return dialog.close();
  for (const { title, notes, tables } of [view, ...view.included.map((number) => views[number])]) {
    const article = add(root, "article");
    add(article, "h2", { textContent: title });
    add(article, "p", { textContent: notes.join(" ") });
    for (const table of tables) runTable(add(article, "div", { className: "table" }), table);
  }
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

document.querySelectorAll("section .table").forEach((root, index) => runTable(root, dataOf(root), `table-${index}`));
dialog.addEventListener("click", ({ target }) => target.matches("dialog, .close") && dialog.close());
dialog.onclose = () => viewInAddress() && !dialog.open && history.pushState(settings, "", "#");
addEventListener("hashchange", showView);
showView();
