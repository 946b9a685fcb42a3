"use strict";
const byId = (id) => document.getElementById(id);
const { key, folder, download, values, items } = JSON.parse(byId("data").textContent);
const ids = new Set(items.map((item) => item.id));
const ANSWERS = `worstgroup ${key}`;
const LABELLER = `${ANSWERS} labeller`;
const CANNOT_TELL = "?";

// Storage is read anew each time, since another tab may have added answers.
const unkept = new Map();
function stored(name) {
  try {
    return unkept.get(name) ?? JSON.parse(localStorage.getItem(name));
  } catch {
    return null;
  }
}

function store(name, value) {
  try {
    localStorage.setItem(name, JSON.stringify(value));
    unkept.delete(name);
  } catch {
    unkept.set(name, value);
  }
  byId("unkept").hidden = !unkept.size;
  draw();
}

// In the order in which they were given, with those of earlier rounds.
const answers = () => stored(ANSWERS) ?? [];
const lastAnswer = () => answers().findLast((each) => ids.has(each.row_id));
const allBut = (row_id) => answers().filter((each) => each.row_id !== row_id);

// A key never stands for one value while it spells another.
function keysOf(values) {
  const isNumbered = values.some((value) => /^-?[\d.]+$/.test(value));
  const spelled = values.map((value) => value.toLowerCase().replace(/\.0$/, ""));
  const own = spelled.map((text) => (isNumbered || values.length > 9) && /^[\da-z]$/.test(text) && text);
  const free = [...(isNumbered ? "" : "123456789") + "abcdefghijklmnopqrstuvwxyz"].filter((k) => !own.includes(k));
  return [...own.map((pressed) => pressed || free.shift()), own.includes("0") ? CANNOT_TELL : "0"];
}

const titleOf = (answer) => (answer === CANNOT_TELL ? "Can’t tell" : answer);
const choices = [...values, CANNOT_TELL];
const keys = keysOf(values);

function element(tag, text, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

let current;
function draw() {
  const done = new Set(answers().map((each) => each.row_id).filter((id) => ids.has(id)));
  const last = lastAnswer();
  current = items.find((item) => !done.has(item.id));
  byId("count").textContent = `${done.size} of ${items.length}`;
  Object.assign(byId("progress"), { max: items.length, value: done.size });
  byId("asking").hidden = byId("question").hidden = !current;
  byId("done").hidden = Boolean(current);
  byId("last").textContent = last ? `Last answer: ${titleOf(last.answer)}` : "";
  byId("undo").disabled = !last;
  byId("save").disabled = !answers().length;
  byId("save").classList.toggle("ready", !current);
  if (stored(LABELLER)) Object.assign(byId("labeller"), { value: stored(LABELLER), disabled: true });
  if (byId("row").dataset.id !== (current?.id ?? "")) drawRow(byId("row"));
}

function drawRow(row) {
  row.replaceChildren();
  row.dataset.id = current?.id ?? "";
  if (!current) return;
  if (current.image) Object.assign(element("img", "", row), { src: current.image, alt: "The row’s picture" });
  for (const text of current.texts) element("p", text, row);
  const table = current.cells.length && Object.assign(element("table", "", row), { className: "wordy" });
  for (const [name, cell] of current.cells) {
    const line = element("tr", "", table);
    element("th", name, line);
    element("td", cell, line);
  }
  row.scrollTo(0, 0);
  if (row.getBoundingClientRect().top < 0) row.scrollIntoView();
  row.focus({ preventScroll: true }); // so that Space and the arrows scroll a long row
}

function choose(answer) {
  const answered_at = new Date().toISOString();
  if (current) store(ANSWERS, [...allBut(current.id), { row_id: current.id, answer, answered_at }]);
}

function undo() {
  const last = lastAnswer();
  if (last) store(ANSWERS, allBut(last.row_id));
}

// The name is fixed by the first download, or one person's answers would count twice.
function save() {
  const typed = byId("labeller").value.trim();
  const labeller = stored(LABELLER) ?? (typed || `browser ${Math.random().toString(16).slice(2, 8)}`);
  store(LABELLER, labeller);
  const lines = answers().map((each) => ({ ...each, labeller: each.answered_at && labeller, folder_key: folder }));
  const href = URL.createObjectURL(new Blob([JSON.stringify(lines)], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download }).click();
}

// Space on a focused button, or a double click, would act on a row that nobody has seen.
function onPress(button, act) {
  button.onclick = (event) => {
    button.blur();
    if (event.detail < 2) act();
  };
  button.onmousedown = (event) => event.preventDefault();
}

choices.forEach((answer, at) => {
  const button = element("button", "", byId("values"));
  if (keys[at]) element("kbd", keys[at], button);
  button.append(titleOf(answer));
  onPress(button, () => choose(answer));
});
onPress(byId("undo"), undo);
onPress(byId("save"), save);
document.onkeydown = (event) => {
  if (event.target === byId("labeller")) return event.key === "Enter" ? byId("row").focus() : undefined;
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const at = keys.indexOf(event.key.toLowerCase());
  if (at >= 0) choose(choices[at]);
  else if (event.key === "Backspace") undo();
};
window.onstorage = draw;
store(ANSWERS, answers()); // which shows at once whether this browser keeps anything
