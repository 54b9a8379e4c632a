"use strict";
const TILES_AT_ONCE = 300;
const viewer = document.getElementById("viewer");
const isFramed = location.protocol === "about:"; // in a notebook
let parsed, sequence, position;
let showReview = () => {}; // a review shows its state in whatever has been drawn

// The data can be tens of megabytes, so it is parsed only when a reader first needs it.
const data = () => (parsed ??= JSON.parse(document.getElementById("data").textContent));
const isWrong = (row) => data().outcomes[row]?.[0] === false;
const answerFor = (row) => data().outcomes[row]?.[1];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function original(row) {
  const [path] = data().images[row];
  const parts = path.split("/").map(encodeURIComponent).join("/");
  if (!data().originals) return "data:,";
  if (/^[A-Za-z]:\//.test(path)) return `file:///${parts.replace("%3A", ":")}`;
  return path.startsWith("/") ? `file://${parts}` : data().originals + parts;
}

// In a very large set, some images have no small picture, and their own file is shown.
function picture(row) {
  const drawn = () => document.querySelector(`.tile[data-row="${row}"] img[src]`)?.src;
  return data().pictures[row] ?? drawn() ?? original(row);
}

function tile(row) {
  const button = element("button", { className: "tile" });
  const [path] = data().images[row];
  button.dataset.row = row;
  button.classList.toggle("wrong", isWrong(row));
  button.append(Object.assign(new Image(), { src: picture(row), alt: path, title: path }));
  return button;
}

// Each press shows more of a finer class, and a press after the last folds it up again.
function showMore(button) {
  const finer = button.closest(".finer");
  const [rows] = data().groups[finer.dataset.label];
  const all = finer.querySelector(".all");
  const shown = all.children.length;
  if (shown === rows.length) all.replaceChildren();
  else all.append(...rows.slice(shown, shown + TILES_AT_ONCE).map(tile));
  const count = all.children.length;
  button.dataset.folded ??= button.textContent;
  const next = count === rows.length ? "Show fewer" : `Show more (${count} of ${rows.length})`;
  button.textContent = count ? next : button.dataset.folded;
  button.setAttribute("aria-expanded", count > 0);
  finer.querySelector(".strips").style.display = count ? "none" : "";
}

function mistake(row) {
  const figure = element("div", { className: "near" });
  figure.append(tile(row), answerFor(row) ? `→ ${answerFor(row)}` : "");
  return figure;
}

function toggleMistakes(button) {
  const finer = button.closest(".finer");
  const list = finer.querySelector(".mistakes");
  list.replaceChildren(...(list.children.length ? [] : data().mistakes[finer.dataset.label].map(mistake)));
  button.setAttribute("aria-expanded", list.children.length > 0);
  list.firstElementChild?.scrollIntoView({ block: "nearest" });
}

function part({ rows, weak }) {
  const figure = document.getElementById("part").content.firstElementChild.cloneNode(true);
  const predicted = rows.filter((row) => row in data().outcomes);
  const right = predicted.filter((row) => !isWrong(row)).length;
  const score = predicted.length ? `, right on ${right} of ${predicted.length}` : "";
  const size = counted(rows.length, "image");
  figure.dataset.rows = JSON.stringify(rows);
  figure.querySelector("figcaption").textContent = `${weak ? "Weak part: " : ""}${size}${score}`;
  figure.querySelector(".tiles").append(...rows.slice(0, 9).map(tile));
  return figure;
}

function toggleParts(button) {
  const finer = button.closest(".finer");
  const parts = finer.querySelector(".parts");
  if (!parts.children.length) parts.append(...data().parts[finer.dataset.label].map(part));
  parts.hidden = !parts.hidden;
  button.setAttribute("aria-expanded", !parts.hidden);
  parts.firstElementChild.scrollIntoView({ block: "nearest" });
}

function showMoreSuspects(button) {
  const waiting = button.parentElement.querySelector("template");
  const next = [...waiting.content.children].slice(0, 48);
  waiting.before(...next);
  for (const image of next.flatMap((lead) => [...lead.querySelectorAll("img")])) {
    image.src = picture(image.parentElement.dataset.row);
  }
  button.hidden = !waiting.content.children.length;
}

// The small picture appears at once. The original replaces it, if it is still beside the page.
function view(place) {
  position = (place + sequence.length) % sequence.length;
  const row = sequence[position];
  const [path, finer] = data().images[row];
  const image = viewer.querySelector("img");
  Object.assign(image, { src: picture(row), alt: path });
  viewer.querySelector(".path").textContent = path;
  const verdict = isWrong(row) ? `, predicted wrongly${answerFor(row) ? ` as ${answerFor(row)}` : ""}` : "";
  viewer.querySelector(".soft").textContent = `${finer}${verdict} (${position + 1} of ${sequence.length})`;
  if (data().originals) {
    const large = new Image();
    large.onload = () => sequence[position] === row && (image.src = large.src);
    large.src = original(row);
  }
  showReview();
  if (viewer.open) return;
  viewer.showModal();
  if (!isFramed) history.pushState("viewer", ""); // so that Back closes it
}

addEventListener("popstate", () => viewer.close());
viewer.addEventListener("close", () => history.state === "viewer" && history.back());

// The images that the viewer steps through, for a tile in each kind of place.
function rowsAround(button) {
  const label = button.closest("[data-label]")?.dataset.label;
  if (button.closest(".part")) return JSON.parse(button.closest(".part").dataset.rows);
  if (button.closest("tr, .mistakes")) return data().mistakes[label];
  if (label) return data().groups[label][0];
  return [...button.closest(".lead, .tiles").querySelectorAll(".tile")].map((other) => Number(other.dataset.row));
}

function enlarge(rows, row) {
  sequence = rows;
  view(rows.indexOf(row));
}

function groupsOf(map) {
  const labels = [...map.closest(".class").querySelectorAll(".finer")].map((finer) => finer.dataset.label);
  return labels.map((label) => data().groups[label]);
}

function nearestDot(map, event) {
  const box = map.getBoundingClientRect();
  const x = (200 * (event.clientX - box.left)) / box.width;
  const y = (200 * (event.clientY - box.top)) / box.height;
  let best = { distance: Infinity };
  for (const [rows, dots] of groupsOf(map)) {
    dots.forEach((dot, place) => {
      const distance = Math.hypot(dot[0] - x, dot[1] - y);
      if (distance < best.distance) best = { distance, row: rows[place], dot };
    });
  }
  return best;
}

document.addEventListener("pointermove", (event) => {
  const map = event.target.closest?.(".map");
  if (!map) return;
  const { row, dot } = nearestDot(map, event);
  const caption = element("figcaption", { textContent: data().images[row][0] });
  map.nextElementSibling.replaceChildren(Object.assign(new Image(), { src: picture(row), alt: "" }), caption);
  map.querySelector("circle").setAttribute("transform", `translate(${dot[0] + 20} ${dot[1] + 20})`);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (link && isFramed) {
    event.preventDefault(); // in a notebook's frame, the link would load the notebook itself
    document.querySelector(link.getAttribute("href"))?.scrollIntoView();
  }
  const button = event.target.closest("button");
  if (event.target === viewer || button?.matches(".close")) viewer.close();
  else if (button?.dataset.step) view(position + Number(button.dataset.step));
  else if (button?.matches(".more")) showMoreSuspects(button);
  else if (button?.dataset.show) ({ all: showMore, mistakes: toggleMistakes, parts: toggleParts })[button.dataset.show](button);
  else if (button?.matches(".map")) {
    const rows = groupsOf(button).flatMap(([members]) => members);
    const byKeyboard = event.detail === 0;
    enlarge(rows, byKeyboard ? rows[0] : nearestDot(button, event).row);
  } else if (button?.matches(".tile")) enlarge(rowsAround(button), Number(button.dataset.row));
  showReview();
});

viewer.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) view(position + step);
});
