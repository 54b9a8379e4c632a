// What the reviewer has changed, and the draft of it that the browser keeps.
// An image's state is its class, its finer class, whether it is left out, and the kinds of
// suspicion that were dismissed. A move takes some images from one state to another.
const review = JSON.parse(document.getElementById("review").textContent);
const DRAFT = `finet review ${review.split} ${location.pathname}`;
const rowOf = new Map(review.references.map((reference, row) => [reference, row]));
let changes = []; // those that were saved, and that the split has not yet taken in
let saved = new Map(); // each image's state after them, where they touch it
let current = new Map(); // and after all that was done since
let names = {}; // what was typed into each field
let earlier = []; // the steps that Undo goes back to

function drawn(row) {
  const [, finer, className] = data().images[row];
  return { class_name: className, finer, left_out: row >= review.kept, dismissed: review.dismissed[row] ?? [] };
}

const stateIn = (states, row) => states.get(row) ?? drawn(row);
const stateOf = (row) => stateIn(current, row);
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

function groupedBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = JSON.stringify(keyOf(row));
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(row);
  }
  return [...groups].map(([key, members]) => [JSON.parse(key), members]);
}

function unsavedMoves() {
  const rows = [...current.keys()].filter((row) => !isSame(stateOf(row), stateIn(saved, row)));
  const moveOf = (row) => {
    const [was, to, first] = [stateIn(saved, row), stateOf(row), drawn(row)];
    const goesBack = was.class_name !== to.class_name && to.class_name === first.class_name && to.finer === first.finer;
    return { was, to: goesBack ? { ...to, finer: "" } : to }; // which is no edit of the groups
  };
  return groupedBy(rows, moveOf).map(([move, members]) => ({ ...move, images: members.map((row) => review.references[row]) }));
}

// The page may have been drawn again since a move was made. As in `finet split --review`, an image
// that has been edited meanwhile stays where it is. Returns the number of such images.
function replay(moves, states) {
  let overtaken = 0;
  for (const { was, to, images } of moves) {
    for (const row of images.map((reference) => rowOf.get(reference))) {
      const now = row !== undefined && stateIn(states, row);
      const next = now && moved(now, was, to, drawn(row));
      if (next) states.set(row, next);
      else overtaken += 1;
    }
  }
  return overtaken;
}

function moved(now, was, to, first) {
  const restored = was.dismissed.filter((kind) => !to.dismissed.includes(kind));
  const dismissed = [...new Set([...now.dismissed, ...to.dismissed])].filter((kind) => !restored.includes(kind));
  const next = { ...now, left_out: was.left_out === to.left_out ? now.left_out : to.left_out, dismissed: dismissed.sort() };
  const keepsClass = was.class_name === to.class_name;
  if (keepsClass && was.finer === to.finer) return next;
  if (![was.class_name, to.class_name].includes(now.class_name)) return null;
  if (review.isEdited && keepsClass && was.finer && !["", was.finer, to.finer].includes(now.finer)) return null;
  const isBack = !keepsClass && to.class_name === first.class_name;
  return { ...next, class_name: to.class_name, finer: to.finer || (isBack ? first.finer : "") };
}

// Returns the number of images that the draft could not move.
function loadDraft() {
  const draft = JSON.parse(localStorage.getItem(DRAFT)) ?? { changes: [], moves: [], names: {} };
  changes = draft.changes.filter((change) => !review.takenIn.includes(change.id));
  [saved, names, earlier] = [new Map(), draft.names, []];
  const overtaken = replay(changes.flatMap((change) => change.moves), saved);
  current = new Map(saved);
  return overtaken + replay(draft.moves, current);
}

function storeDraft() {
  localStorage.setItem(DRAFT, JSON.stringify({ changes, moves: unsavedMoves(), names }));
}

// `valuesFor` gives the values that change in a row's state.
function change(rows, valuesFor) {
  earlier = [...earlier.slice(-49), [current, names]];
  const next = new Map(current);
  for (const row of rows) next.set(row, { ...stateOf(row), ...valuesFor(stateOf(row), row) });
  current = next;
}

function undo() {
  const [states, typed] = earlier.pop();
  current = new Map([...current.keys()].map((row) => [row, stateIn(states, row)]));
  names = typed;
}

// A file holds every change that the split has not taken in, so the latest one is enough.
function reviewFile() {
  const moves = unsavedMoves();
  const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
  if (moves.length) changes = [...changes, { id, moves }];
  saved = new Map(current);
  return JSON.stringify({ format: review.format, table: review.table, changes });
}
