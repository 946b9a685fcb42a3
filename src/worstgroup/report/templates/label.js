"use strict";
const byId = (id) => document.getElementById(id);
const { key, values, items } = JSON.parse(byId("data").textContent);
const KEYS = "123456789abcdefghijklmnopqrstuvwxyz";
const choices = [...values.map((value, at) => [KEYS[at], value, value]), ["0", "Can’t tell", "?"]];
const store = `worstgroup ${key}`;
const ids = new Set(items.map((item) => item.id));
let answers = []; // in the order in which they were given

// Another tab, or the page of another round, may have added answers since.
function kept(change) {
  try {
    answers = JSON.parse(localStorage.getItem(store)) ?? answers;
  } catch {
    byId("unkept").hidden = false;
  }
  change();
  try {
    localStorage.setItem(store, JSON.stringify(answers));
  } catch {
    byId("unkept").hidden = false;
  }
  draw();
}

function element(tag, text, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

let current;
function draw() {
  const done = new Set(answers.map((each) => each.row_id).filter((id) => ids.has(id)));
  current = items.find((item) => !done.has(item.id));
  byId("count").textContent = `${done.size} of ${items.length}`;
  Object.assign(byId("progress"), { max: items.length, value: done.size });
  byId("asking").hidden = byId("question").hidden = !current;
  byId("done").hidden = Boolean(current);
  byId("undo").disabled = byId("save").disabled = !done.size;
  byId("save").classList.toggle("ready", !current);
  const row = byId("row");
  row.replaceChildren();
  row.dataset.id = current?.id ?? "";
  if (!current) return;
  if (current.image) Object.assign(element("img", "", row), { src: current.image, alt: "The row’s picture" });
  for (const text of current.texts) element("p", text, row);
  if (!current.cells.length) return;
  const table = element("table", "", row);
  table.className = "wordy";
  for (const [name, cell] of current.cells) {
    const line = element("tr", "", table);
    element("th", name, line);
    element("td", cell, line);
  }
}

function choose(answer) {
  const row_id = current?.id;
  if (row_id) kept(() => (answers = [...answers.filter((each) => each.row_id !== row_id), { row_id, answer }]));
}

function undo() {
  kept(() => {
    const last = answers.findLastIndex((each) => ids.has(each.row_id));
    if (last >= 0) answers.splice(last, 1);
  });
}

for (const [pressed, title, answer] of choices) {
  const button = element("button", "", byId("values"));
  if (pressed) element("kbd", pressed, button);
  button.append(title);
  button.onclick = () => choose(answer);
}
byId("undo").onclick = undo;
byId("save").onclick = () => {
  const own = answers.filter((each) => ids.has(each.row_id));
  const href = URL.createObjectURL(new Blob([JSON.stringify(own)], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: "worstgroup-answers.json" }).click();
};
document.onkeydown = (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const choice = choices.find(([pressed]) => pressed === event.key);
  if (choice) choose(choice[2]);
  else if (event.key === "Backspace") undo();
};
kept(() => {});
