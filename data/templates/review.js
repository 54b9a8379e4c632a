// The controls of a review. Each of them changes the draft, and the page then shows the draft.
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const mover = byId("mover");
const selected = new Set();
let isSelecting = false;
let isDraftKept = true;
let lastSelected, moving, fileName, members;

const allRows = () => review.references.map((_, row) => row);
const givenClass = (row) => review.given[row] ?? drawn(row).class_name;
const press = (button, isPressed) => button.setAttribute("aria-pressed", isPressed);
const dismissing = (state, kind, isDismissed) =>
  [...state.dismissed.filter((other) => other !== kind), ...(isDismissed ? [kind] : [])].sort();

// An image that returns to the class in which it was drawn also returns to its group.
function inClass(row, name) {
  const home = [stateOf(row), drawn(row)].find((state) => state.class_name === name);
  return { class_name: name, finer: home?.finer ?? "" };
}

function warn(text) {
  Object.assign(byId("trouble"), { textContent: text, hidden: !text });
}

function withStorage(action) {
  try {
    action();
    isDraftKept = true;
  } catch {
    isDraftKept = false;
  }
  showDecisions();
  showReview();
}

const keepDraft = () => withStorage(storeDraft);

// Suspects

const rowsIn = (holder) => JSON.parse(holder.dataset.rows);
const ownRow = (button) => Number(button.closest(".copy, .lead").querySelector(".tile").dataset.row);

function isChosen(button) {
  const lead = button.closest(".lead");
  const [row, rows] = [ownRow(button), rowsIn(lead)];
  return {
    relabel: () => stateOf(row).class_name === lead.dataset.other,
    leave: () => stateOf(row).left_out,
    only: () => rows.every((other) => stateOf(other).left_out === (other !== row)),
    dismiss: () => rows.every((other) => stateOf(other).dismissed.includes(lead.dataset.kind)),
  }[button.dataset.decision]();
}

// The choices on one suspect exclude each other, and a second press takes a choice back.
function decide(button) {
  const lead = button.closest(".lead");
  const { kind, other } = lead.dataset;
  const choice = isChosen(button) ? "" : button.dataset.decision;
  change(rowsIn(lead), (state, row) => {
    const dismissed = dismissing(state, kind, choice === "dismiss");
    if (kind === "label") return { dismissed, ...inClass(row, choice === "relabel" ? other : drawn(row).class_name) };
    return { dismissed, left_out: choice === "leave" || (choice === "only" && row !== ownRow(button)) };
  });
  keepDraft();
}

// Names

function membersOf(finer) {
  const key = (row) => data().images[row].slice(1);
  members ??= new Map(groupedBy(allRows().slice(0, review.kept), key).map(([name, rows]) => [JSON.stringify(name), rows]));
  return members.get(JSON.stringify(key(data().groups[finer.dataset.label][0][0])));
}

// A field names those of its images that are still in their class.
function fieldOf(input) {
  const holder = input.closest(".part, .alike, .finer");
  const every = holder.dataset.rows ? rowsIn(holder) : membersOf(holder);
  const key = `${holder.className} ${review.references[every[0]]} ${drawn(every[0]).finer}`;
  const rows = every.filter((row) => stateOf(row).class_name === drawn(row).class_name);
  const name = rows.some((row) => stateOf(row).finer === names[key]) ? names[key] : "";
  return { holder, key, rows, name };
}

function rename(input) {
  const { holder, key, rows, name } = fieldOf(input);
  const typed = input.value.trim();
  if (typed === name) return;
  const group = holder.matches(".part") && fieldOf(holder.closest(".finer").querySelector(".actions input"));
  const followsField = (row) => stateOf(row).finer === (name || drawn(row).finer);
  change(typed && !holder.matches(".finer") ? rows : rows.filter(followsField), (state, row) => ({
    finer: typed || group.name || drawn(row).finer,
    dismissed: holder.matches(".alike") ? dismissing(state, "label", Boolean(typed)) : state.dismissed,
  }));
  names = { ...names, [key]: typed };
  keepDraft();
}

function offerGroups(list, className) {
  const states = allRows().map(stateOf).filter((state) => state.class_name === className && state.finer);
  list.replaceChildren(...[...new Set(states.map((state) => state.finer))].sort().map((name) => new Option(name)));
}

// Selecting and moving

function select(rows, isSelected) {
  for (const row of rows) selected[isSelected ? "add" : "delete"](row);
  showReview();
}

// With Shift, a click takes in the tiles since the last one.
function selectTile(button, event) {
  const tiles = all(".tile").filter((other) => other.offsetParent);
  const ends = [button, event.shiftKey && tiles.includes(lastSelected) ? lastSelected : button].map((end) => tiles.indexOf(end));
  const rows = tiles.slice(Math.min(...ends), Math.max(...ends) + 1).map((other) => Number(other.dataset.row));
  lastSelected = button;
  select(rows, !selected.has(Number(button.dataset.row)));
}

function toggleSelecting() {
  isSelecting = document.body.classList.toggle("selecting");
  selected.clear();
}

function askWhere(rows) {
  const { elements } = mover.querySelector("form");
  const classes = new Set(allRows().flatMap((row) => [stateOf(row).class_name, givenClass(row)]));
  elements.class.replaceChildren(...[...classes].sort().map((name) => new Option(name, name)), new Option("A new class…", ""));
  elements.class.value = stateOf(rows[0]).class_name;
  elements.newClass.value = "";
  byId("moving").textContent = `Move ${counted(rows.length, "image")}`;
  moving = rows;
  classChosen();
  mover.showModal();
}

function classChosen() {
  const { elements } = mover.querySelector("form");
  Object.assign(elements.newClass, { required: !elements.class.value, pattern: ".*\\S.*" });
  elements.newClass.parentElement.hidden = Boolean(elements.class.value);
  elements.finer.value = "";
  offerGroups(byId("groups"), elements.class.value);
}

function move(event) {
  if (event.submitter?.value !== "move") return;
  const { elements } = event.target;
  const [name, finer] = [elements.class.value || elements.newClass.value.trim(), elements.finer.value.trim()];
  change(moving, (_, row) => ({ ...inClass(row, name), ...(finer && { finer }), left_out: false }));
  selected.clear();
  keepDraft();
}

function leaveOut(rows, isLeftOut) {
  change(rows, () => ({ left_out: isLeftOut }));
  selected.clear();
  keepDraft();
}

function search() {
  const wanted = byId("search").value.trim().normalize().toLowerCase();
  const fits = (row) => data().images[row][0].normalize().toLowerCase().includes(wanted);
  const rows = wanted ? allRows().filter(fits) : [];
  const results = byId("results");
  const shown = rows.slice(0, 100).map((row) => captioned(row, data().images[row][0]));
  results.hidden = !wanted;
  results.querySelector("h2").textContent = `${counted(rows.length, "image")} found${rows.length > 100 ? ", of which these are the first" : ""}`;
  results.querySelector(".tiles").replaceChildren(...shown);
  showReview();
  if (wanted) results.scrollIntoView({ block: "nearest" });
}

// The list of decisions

function captioned(row, caption) {
  const figure = element("div", { className: "near" });
  figure.append(tile(row), caption);
  return figure;
}

// Each of an image's decisions: what it says, and the values of the state that it sets.
function decisionsOn(row) {
  const [now, first, given] = [stateOf(row), drawn(row), givenClass(row)];
  const group = now.finer && now.finer !== first.finer ? `, in the group “${now.finer}”` : "";
  const place = ["class_name", "finer"];
  const found = [];
  if (now.class_name !== given) found.push([`relabelled from “${given}” to “${now.class_name}”${group}`, place]);
  else if (now.class_name !== first.class_name) found.push([`back in “${given}”${group}`, place]);
  else if (now.finer !== first.finer) found.push([`moved from “${first.finer}” to “${now.finer}”`, place]);
  if (now.left_out || first.left_out) found.push([now.left_out ? "left out" : "brought back", ["left_out"]]);
  if (now.dismissed.length) found.push(["kept, though suspect", ["dismissed"]]);
  else if (first.dismissed.length) found.push(["suspect again", ["dismissed"]]);
  return found.map(([text, fields]) => {
    const agrees = (state) => fields.every((field) => isSame(state[field], now[field]));
    const stage = !agrees(stateIn(saved, row)) ? "not saved" : agrees(first) ? "applied" : "saved";
    return { text, fields, stage, isApplied: agrees(first) };
  });
}

// A decision that the split has taken in goes back to the image as it was given.
function takeBack(rows, { fields, isApplied }) {
  change(rows, (_, row) => {
    const given = { ...inClass(row, givenClass(row)), left_out: false, dismissed: [] };
    return Object.fromEntries(fields.map((field) => [field, (isApplied ? given : drawn(row))[field]]));
  });
  keepDraft();
}

function listed(decision, rows) {
  const undoing = (some, text) => element("button", { className: "link", textContent: text, onclick: () => takeBack(some, decision) });
  const block = element("div", { className: "decision" });
  const [line, tiles] = [element("p"), element("div", { className: "tiles" })];
  const more = element("button", { className: "link", textContent: "Show more" });
  more.onclick = () => {
    const next = rows.slice(tiles.children.length, tiles.children.length + (tiles.children.length ? TILES_AT_ONCE : 12));
    tiles.append(...next.map((row) => captioned(row, rows.length > 1 ? undoing([row], "Undo") : "")));
    more.hidden = tiles.children.length === rows.length;
  };
  more.onclick();
  line.append(`${counted(rows.length, "image")} ${decision.text} (${decision.stage}). `, undoing(rows, rows.length > 1 ? "Undo all" : "Undo"));
  block.append(line, tiles, more);
  return block;
}

function showDecisions() {
  const applied = [...Object.keys(review.given), ...Object.keys(review.dismissed)].map(Number);
  const rows = new Set([...current.keys(), ...applied, ...allRows().slice(review.kept)]);
  const pairs = [...rows].flatMap((row) => decisionsOn(row).map((decision) => [decision, row]));
  const groups = groupedBy(pairs, ([decision]) => decision);
  const list = byId("decisions");
  list.hidden = !groups.length;
  list.querySelector("summary").textContent = `Your decisions (${groups.length})`;
  const blocks = list.open ? groups.map(([decision, each]) => listed(decision, each.map(([, row]) => row))) : [];
  list.lastElementChild.replaceChildren(...blocks);
  showStatus();
}

// Showing the draft

function showStatus() {
  const unsaved = unsavedMoves().reduce((sum, { images }) => sum + images.length, 0);
  const applying = `Apply it with: finet split IMAGES --out FOLDER --review ${fileName ?? "FILE"}`;
  const parts = [unsaved ? `Changes to ${counted(unsaved, "image")} are not saved yet.` : changes.length ? `Your review is saved. ${applying}` : ""];
  if (!isDraftKept) parts.push("This browser keeps no draft, so save before you leave the page.");
  byId("status").textContent = parts.join(" ").trim();
  byId("status").hidden = !byId("status").textContent;
  byId("save").classList.toggle("due", unsaved > 0);
  byId("save").disabled = !unsaved && !changes.length;
}

function noteOn(row) {
  if (!current.has(row)) return row >= review.kept ? "left out" : "";
  const [now, first] = [stateOf(row), drawn(row)];
  if (now.left_out) return "left out";
  if (now.class_name !== first.class_name) return `→ ${now.class_name}`;
  return now.finer === first.finer ? "" : `→ ${now.finer}`;
}

showReview = () => {
  for (const button of all(".tile")) {
    const row = Number(button.dataset.row);
    const note = noteOn(row);
    if (note) button.dataset.note = note;
    else delete button.dataset.note;
    button.classList.toggle("out", note === "left out");
    if (isSelecting) press(button, selected.has(row));
    else button.removeAttribute("aria-pressed");
  }
  const isUntouched = !current.size && !Object.keys(review.dismissed).length;
  for (const button of all("[data-decision]")) press(button, !isUntouched && isChosen(button));
  for (const input of all(".name input")) {
    if (input !== document.activeElement) input.value = Object.keys(names).length ? fieldOf(input).name : "";
  }
  if (sequence) {
    const row = sequence[position];
    press(byId("leave-one"), stateOf(row).left_out);
    viewer.querySelector(".path").textContent = `${data().images[row][0]} ${noteOn(row) && `(${noteOn(row)})`}`.trim();
  }
  press(byId("select"), isSelecting);
  byId("undo").disabled = !earlier.length;
  byId("selection").hidden = !isSelecting;
  byId("selection").firstElementChild.textContent = `${selected.size.toLocaleString("en")} selected`;
  byId("move").disabled = byId("leave").disabled = !selected.size;
};

function save() {
  const stamp = new Date().toISOString().slice(0, 19).replaceAll(/\D/g, "");
  const file = new Blob([reviewFile()], { type: "application/json" });
  fileName = `review-${stamp}.json`;
  element("a", { href: URL.createObjectURL(file), download: fileName }).click();
  keepDraft();
}

// Events

const ACTIONS = {
  save,
  select: toggleSelecting,
  undo: () => (undo(), keepDraft()),
  move: () => askWhere([...selected]),
  leave: () => leaveOut([...selected], true),
  "move-one": () => askWhere([sequence[position]]),
  "leave-one": () => leaveOut([sequence[position]], !stateOf(sequence[position]).left_out),
};

// This runs before the gallery's own handler, which would enlarge a tile.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (button.dataset.decision) decide(button);
  else if (button.matches(".select-all")) select(membersOf(button.closest(".finer")), true);
  else if (isSelecting && button.matches(".tile")) (event.stopPropagation(), selectTile(button, event));
  else ACTIONS[button.id]?.();
}, true);

// A name counts once it is finished, and a reload finishes it too.
const finishName = () => document.activeElement.matches(".name input") && rename(document.activeElement);
document.addEventListener("change", (event) => event.target.matches(".name input") && rename(event.target));
addEventListener("pagehide", finishName);
addEventListener("beforeunload", (event) => {
  finishName();
  if (!isDraftKept && unsavedMoves().length) event.preventDefault();
});

// A field offers the other names of its class, since giving two groups one name merges them.
document.addEventListener("focusin", ({ target }) => {
  const row = target.matches(".name input") ? fieldOf(target).rows[0] : undefined;
  if (row !== undefined) offerGroups(byId("names"), drawn(row).class_name);
});

// Ctrl+S saves from anywhere in the page.
document.addEventListener("keydown", (event) => {
  if (event.key === "s" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    finishName();
    byId("save").click();
  }
});

function restoreDraft() {
  withStorage(() => {
    const overtaken = loadDraft();
    warn(overtaken ? `Your draft is passed over for ${counted(overtaken, "image")}, which the split has since changed or lost.` : "");
    localStorage.setItem("finet", "");
    localStorage.removeItem("finet");
  });
}

byId("search").addEventListener("input", search);
byId("decisions").addEventListener("toggle", () => (showDecisions(), showReview()));
mover.querySelector("select").addEventListener("change", classChosen);
mover.addEventListener("submit", move);
addEventListener("storage", ({ key }) => key === DRAFT && restoreDraft()); // from another tab
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${byId("bar").offsetHeight}px`)).observe(byId("bar"));
byId("bar").hidden = false;
restoreDraft();
